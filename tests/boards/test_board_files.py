import pytest

from support.needs import CHECKOUT
from tinykiln import InputError, list_boards
from tinykiln.boards import find_board
from tinykiln.boards.board import parse_size

HEAD = 'format = 1\nextends = "virtual-m0"\n'
PICO = 'format = 1\nextends = "pico"\n'


def board_from(folder, text, encoding="utf-8"):
    (folder / "small.toml").write_text(text, encoding=encoding)
    return find_board(str(folder / "small.toml"))


def test_every_built_in_board_says_how_it_was_tested():
    boards = list_boards()
    manual = "".join((CHECKOUT / "docs" / page).read_text("utf-8") for page in ("boards.md", "ethos-u.md"))
    assert len(boards) == 24
    for board in boards:
        assert (board.emulator.kind if board.emulator else "never on silicon") in board.tested.lower()
        assert f"| `{board.name}`" in manual
        assert find_board(f" {board.name.upper().replace('-', '_')}") == board


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_changes_only_what_it_names(tmp_path, encoding):
    board, parent = board_from(tmp_path, HEAD + '[ram]\r\nsize = "16K"', encoding), find_board("virtual-m0")
    assert (board.name, board.ram.size, board.ram.origin) == ("small", 16384, parent.ram.origin)
    assert board.flash == parent.flash
    assert board.tested.startswith("Not tested")


def test_a_folder_names_its_board(tmp_path):
    (tmp_path / "board.toml").write_text(HEAD)
    assert find_board(tmp_path).name == find_board(tmp_path / "board.toml").name == tmp_path.name


@pytest.mark.parametrize("size", [49152, "49152", "48K", "48 kB", " 48KiB", "0xC000", "0.046875M"])
def test_sizes_as_people_type_them(size):
    assert parse_size(size) == 49152


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no format version"),
        ("format = 2", "has format 2"),
        ("format = 1", "'cpu' is missing"),
        ("format = ", "not valid TOML"),
        ('format = 1\nextends = "uno"', "no board named 'uno'"),
        (HEAD + "colour = 1\nram.length = 1", "'ram.length' is unknown.*'colour' is unknown"),
        (HEAD + 'ram = "16K"', "ram: it must be a table"),
        (HEAD + 'ram.size = "16,5K"', "ram.size: '16,5K' is not a size"),
        (HEAD + "ram.size = 0", "ram.size.*greater than 0"),
        (HEAD + "ram.size = true", "ram.size.*integer"),
        (HEAD + "ram.origin = 0x20000004", "ram.origin.*multiple of 1024"),
        (HEAD + "ram.origin = 0x08000400", "overlap"),
        (HEAD + "ram.origin = 0xFFFFFC00", "past the end"),
        (HEAD + "vector_table = 0x20000000", "vector_table"),
        (HEAD + 'driver.name = "qemu-mps"', "needs the driver 'virtual'"),
        (HEAD + 'name = "a\\u001b[2J"', "name"),
        ('format = 1\nextends = "rp2040"', "'flash.size' is missing"),
        ('format = 1\nextends = "rp2400"', "Did you mean rp2040"),
        (PICO + "fast_baud = 9600", "fast_baud must not be below"),
        (PICO + "usb = [{vendor = 0x10000, product = 1}]", "usb.0.vendor"),
        (PICO + 'flasher.kind = "pyocd"', "'flasher.target' is missing"),
        (PICO + 'flasher.target = "rp2040"', "'flasher.target' is unknown"),
        (PICO + 'flasher.kind = "jlink"', "flasher.kind must be one of 'pyocd', 'drive', 'command'"),
        (PICO + 'flasher = {kind = "command", arguments = "a b"}', "flasher.arguments: .*list"),
        (PICO + 'flasher = {kind = "command", arguments = ["a", "{uf2}"]}', "{uf2} is not one of"),
        (PICO + 'flasher = {format = "hex", family = 1, labels = ["A"]}', "no other format takes one"),
        (PICO + 'driver.name = "../x"', "driver.name"),
        (PICO + 'driver.name = "uno"', "one of .*nrf51"),
        (PICO + "driver.file = 3", "driver.file: it must be a file's name"),
        (PICO + "driver.defines.BAUD = 9600", "comes from the key 'baud'"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        board_from(tmp_path, text)


def test_another_kind_of_flasher_inherits_no_keys(tmp_path):
    board = board_from(tmp_path, PICO + 'flasher = { kind = "pyocd", target = "rp2040" }')
    assert (board.flasher.target, board.driver) == ("rp2040", find_board("pico").driver)


def test_a_drive_of_another_format_inherits_no_family(tmp_path):
    assert board_from(tmp_path, PICO + 'flasher.format = "bin"').flasher.family is None


def test_an_unknown_name_gets_a_guess():
    with pytest.raises(InputError, match="Did you mean mps3-an547"):
        find_board("mps3an547")
