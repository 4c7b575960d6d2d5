"""The plugin as a user meets it: in a pytest of its own, outside the checkout."""

import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from support import desk, handmade
from support.needs import CHECKOUT
from tinykiln import BoardError, InputError
from tinykiln.boards import find_board
from tinykiln.device.unit import BoardUnit
from tinykiln.testing.bench import Bench
from tinykiln.testing.rack import choose_units, read_rack


def run_pytest(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", "--junitxml=results.xml", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.fixture
def suite(tmp_path):
    return shutil.copytree(CHECKOUT / "examples", tmp_path / "suite") / "testing"


@pytest.mark.slow
def test_a_users_suite_passes_on_two_boards_with_two_workers(suite):
    done = run_pytest(suite, "-n", "2", "--kiln-board", "virtual-m0", "--kiln-board", "virtual-m4")
    assert "8 passed" in done.stdout, done.stdout + done.stderr
    figures = {
        case.get("name"): {each.get("name"): each.get("value") for each in case.iter("property")}
        for case in ElementTree.parse(suite / "results.xml").iter("testcase")
    }
    assert all(name.endswith(f"[{found['kiln.board']}]") for name, found in figures.items())
    assert float(figures["test_it_is_accurate[virtual-m0]"]["kiln.accuracy"]) >= 0.9
    m0, m4 = (figures[f"test_it_keeps_to_its_budgets[virtual-{core}]"] for core in ("m0", "m4"))
    assert int(m0["kiln.instructions"]) > int(m4["kiln.instructions"])
    assert (m4["kiln.timing"], m0.get("kiln.cycles")) == ("modelled", None)


@pytest.mark.slow
def test_a_dead_unit_is_an_error_in_every_test(suite):
    with desk.serving(find_board("virtual-m4"), bytes) as url:
        (suite / "dead.toml").write_text(f'format = 1\n[[unit]]\nboard = "virtual-m4"\nport = "{url}"')
        done = run_pytest(suite, "--kiln-rack", "dead.toml")
    assert (done.returncode, "4 errors" in done.stdout) == (1, True), done.stdout + done.stderr
    assert f"virtual-m4 at {url}: The link to the board broke" in done.stdout


def test_a_suite_that_does_not_use_it_imports_nothing_heavy(tmp_path):
    heavy = "{'numpy', 'pydantic', 'serial', 'tvm'}"
    check = f"assert 'tinykiln.testing.plugin' in sys.modules and not {heavy} & sys.modules.keys()"
    (tmp_path / "test_plain.py").write_text(f"import sys\ndef test(): {check}")
    done = run_pytest(tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


HOLD = """
import sys
from tinykiln.device.transport.lock import holding
from tinykiln.device.transport.ports import Port
with holding(Port(sys.argv[1]), None, print):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.slow
def test_a_test_takes_the_unit_that_is_free_and_gives_it_back():
    board, image = find_board("virtual-m4"), handmade.image("virtual-m4")
    with desk.serving(board, bytes) as held, desk.serving(board, lambda: image.flash.data) as free:
        bench = Bench([BoardUnit(board, held), BoardUnit(board, free)], worker=0)
        command = [sys.executable, "-c", HOLD, held]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            holder.stdout.readline()
            with bench.running(image) as agent:
                assert (agent.identify().digest, bench.unit.port) == (image.digest, free)
            bench.share()
        with pytest.raises(BoardError, match=f"at {held}"), bench.running(image):
            pass
        bench.release()


def test_flags_pair_boards_with_ports():
    def ports(*flags):
        return {name: [unit.port for unit in units] for name, units in choose_units(*flags, None).items()}

    assert ports([], []) == {"virtual-m4": [None]}
    assert ports(["virtual-m0"], ["loop://a", "loop://b"]) == {"virtual-m0": ["loop://a", "loop://b"]}
    assert ports([], ["loop://a", "loop://b"]) == {"firmware": ["loop://a", "loop://b"]}
    both = ["virtual-m0", "virtual-m4"]
    assert ports(both, ["loop://a", "loop://b"]) == {"virtual-m0": ["loop://a"], "virtual-m4": ["loop://b"]}
    for boards, given, message in [
        (both, ["loop://"], "2 of --kiln-board and 1"),
        (both, ["loop://"] * 2, "Two units have the port"),
    ]:
        with pytest.raises(InputError, match=message):
            ports(boards, given)


def test_a_rack_s_unit_may_allow_overwriting_a_boot_loader(tmp_path):
    units = "{board = 'pico', port = 'a'}, {board = 'pico', port = 'b', overwrite_bootloader = true}"
    (tmp_path / "rack.toml").write_text(f"format = 1\nunit = [{units}]")
    assert [unit.overwrite_bootloader for unit in read_rack(tmp_path / "rack.toml")] == [False, True]


def test_the_example_rack_is_read_and_can_be_narrowed():
    rack = CHECKOUT / "examples/testing/rack.toml"
    (units,) = choose_units(["nrf52840-dk"], [], rack).values()
    assert [(unit.probe, unit.power_cycle[0]) for unit in units] == [
        (f"68300000{n}", "uhubctl") for n in "12"
    ]
    with pytest.raises(InputError, match="has no virtual-m0"):
        choose_units(["virtual-m0"], [], rack)


def test_a_racks_board_file_is_found_beside_it(tmp_path):
    (tmp_path / "mine.toml").write_text('format = 1\nextends = "virtual-m0"')
    (tmp_path / "rack.toml").write_bytes(b'\xef\xbb\xbfformat = 1\r\n[[unit]]\r\nboard = "mine.toml"\r\n')
    assert [unit.board.name for unit in read_rack(tmp_path / "rack.toml")] == ["mine"]


UNIT = 'format = 1\n[[unit]]\nboard = "virtual-m4"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no format version"),
        ("format = 2", "has format 2"),
        ("format = 1", "the key 'unit' is missing"),
        ("format = 1\nunit = [1]", "unit: "),
        ("format = ", "not valid TOML"),
        (UNIT + 'prot = "COM3"', "in unit 1, the key 'prot' is unknown"),
        (UNIT + 'power_cycle = "uhubctl -a cycle"', "power_cycle: .* list"),
        (UNIT + '[[unit]]\nboard = "nonesuch"', "unit 2: There is no board named"),
    ],
)
def test_a_bad_rack_is_refused(tmp_path, text, message):
    (tmp_path / "rack.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_rack(tmp_path / "rack.toml")
