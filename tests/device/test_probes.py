"""pyOCD's own flash algorithms, on simulated chips."""

import struct

import pytest
from pyocd.board.board_ids import BOARD_ID_TO_INFO

from support import handmade
from support.chips import CPUID, Nrf52840, Probe, Stm32f429, Stm32h743
from support.desk import USB_ID, noise_image, plug_in, real_board
from tinykiln.boards import find_board
from tinykiln.boards.board import PyocdFlasher
from tinykiln.device.flash import flash
from tinykiln.device.probes import find_probe
from tinykiln.device.transport.ports import Port
from tinykiln.device.unit import BoardUnit
from tinykiln.errors import BoardError, InputError
from tinykiln.firmware import build_image

PORT = Port("port-1", USB_ID, "000683000001")
both_chips = pytest.mark.parametrize("kind", [Nrf52840, Stm32f429])


def unit_of(target, **settings):
    return BoardUnit(real_board(PyocdFlasher(kind="pyocd", target=target)), **settings)


def program(monkeypatch, chip, image, target=None, board=None, board_id=None, **settings):
    monkeypatch.setattr("pyocd.coresight.coresight_target.CoreSightTarget.load_svd", lambda _: None)  # slow
    probe = Probe(chip)
    probe.associated_board_info = BOARD_ID_TO_INFO.get(board_id)
    unit = BoardUnit(find_board(board), **settings) if board else unit_of(target or chip.target, **settings)
    plug_in(monkeypatch, serial_ports=[PORT], probes=[probe])
    try:
        flash(unit, PORT, image)
    finally:
        assert not probe.is_open


@pytest.mark.slow
@both_chips
def test_the_image_lands_and_starts_and_the_rest_of_flash_stays(monkeypatch, capfd, kind):
    chip, size = kind(), 17_003
    image = noise_image(chip.origin, size)
    program(monkeypatch, chip, image)
    assert chip.flash[:size] == image.flash.data
    assert set(chip.flash[32 << 10 :]) == {0xA5}
    assert chip.starts
    assert not chip.halted
    assert capfd.readouterr() == ("", "")


@both_chips
@pytest.mark.parametrize("offset", [0, 4098])
def test_a_corrupted_word_is_caught(monkeypatch, kind, offset):
    chip = kind(worn_address=kind.origin + offset)
    with pytest.raises(
        BoardError, match=f"does not match the image after writing: {kind.origin + offset:#010x}"
    ):
        program(monkeypatch, chip, noise_image(chip.origin, 4099))


@both_chips
def test_a_locked_chip_is_left_alone(monkeypatch, capfd, kind):
    chip = kind(locked=True)
    with pytest.raises(BoardError, match=r"(?s)locked.*--unlock.*eras"):
        program(monkeypatch, chip, noise_image(chip.origin, 100))
    assert (chip.erased, set(chip.flash)) == ([], {0xA5})
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("locked", [True, False])
def test_unlock_erases_the_chip_only_if_it_is_locked(monkeypatch, locked):
    chip, image = Nrf52840(locked=locked), noise_image(0, 100)
    program(monkeypatch, chip, image, unlock=True)
    assert chip.flash[:100] == image.flash.data
    assert set(chip.flash[4096:]) == {0xFF if locked else 0xA5}


CHIPS = {"nrf52840-dk": Nrf52840, "nucleo-f429zi": Stm32f429, "nucleo-h743zi": Stm32h743}
BOARDS = [*CHIPS, "microbit", "nucleo-f411re"]


@pytest.mark.sampled
@pytest.mark.parametrize("unlock", [False, True])
@pytest.mark.parametrize(("board", "plugged_in"), [(a, b) for a in BOARDS for b in CHIPS if a != b])
def test_another_board_s_chip_is_named_and_left_alone(monkeypatch, board, plugged_in, unlock):
    chip, image = CHIPS[plugged_in](), noise_image(find_board(board).flash.origin, 100)
    with pytest.raises(BoardError, match=f"(?i)does not match {board}: it is an {chip.target[:8]}"):
        program(monkeypatch, chip, image, board=board, unlock=unlock)
    assert (chip.erased, set(chip.flash), chip.halted) == ([], {0xA5}, False)


def test_a_locked_chip_is_not_unlocked_if_its_probe_is_another_board_s(monkeypatch):
    chip, settings = Nrf52840(locked=True), {"board": "nrf52840-dk", "unlock": True}
    with pytest.raises(BoardError, match="micro:bit v2, not to a nrf52840-dk"):
        program(monkeypatch, chip, noise_image(0, 100), board_id="9904", **settings)
    assert not chip.erased
    program(monkeypatch, chip, noise_image(0, 100), board_id="1102", **settings)


@pytest.mark.parametrize("key", ["chip_id = 0x419", "target = 'stm32f429xi'"])
def test_a_board_file_can_name_a_relative_of_the_chip_that_it_extends(monkeypatch, tmp_path, key):
    (tmp_path / "board.toml").write_text(f"format = 1\nextends = 'nucleo-f411re'\nflasher.{key}")
    chip = Stm32f429()
    program(monkeypatch, chip, noise_image(chip.origin, 100), board=tmp_path)
    assert chip.erased


def test_a_chip_with_no_known_id_must_have_the_board_s_instructions(monkeypatch):
    chip = Nrf52840()
    chip.registers[CPUID] = 0x410C_C200
    with pytest.raises(BoardError, match="has a Cortex-M0, and desk has a cortex-m4"):
        program(monkeypatch, chip, noise_image(0, 100), "nrf52")
    assert not chip.erased


@pytest.mark.parametrize("unlock", [False, True])
def test_a_read_protected_h743_is_told_what_opens_it(monkeypatch, unlock):
    chip = Stm32h743(locked=True)
    with pytest.raises(BoardError, match=r"(?s)locked against reading.*RDP"):
        program(monkeypatch, chip, noise_image(chip.origin, 100), unlock=unlock)


def with_programs(chip, *offsets):
    for at in offsets:
        struct.pack_into(
            "<4I", chip.flash, at, 0x2000_0400, *(chip.origin + at + n for n in (0x381, 0x391, 0x3A1))
        )
    return chip


def softdevice():
    chip = with_programs(Nrf52840(), 0)
    struct.pack_into("<2I", chip.flash, 0x3004, 0x51B1_E5DB, 0x27000)
    return chip


def nordic_boot_loader(in_uicr):
    chip = with_programs(Nrf52840(), 0, 0xF4000)
    if in_uicr:
        chip.registers[0x1000_1014] = 0xF4000
    else:
        struct.pack_into("<I", chip.flash, 0xFF8, 0xF4000)
    return chip


RESIDENTS = {
    "a SoftDevice": (softdevice, 0x27000),
    "a boot loader in the UICR": (lambda: nordic_boot_loader(True), 0x1000),
    "a boot loader in the MBR": (lambda: nordic_boot_loader(False), 0x1000),
    "a boot loader like MCUboot": (lambda: with_programs(Nrf52840(), 0, 0xC200), 0xC000),
    "a boot loader on an STM32": (lambda: with_programs(Stm32f429(), 0, 0x10000), 0x10000),
}


@pytest.mark.slow
@pytest.mark.parametrize("resident", RESIDENTS)
def test_what_the_chip_boots_through_is_overwritten_only_if_that_is_asked(monkeypatch, resident):
    make, free = RESIDENTS[resident]
    chip = make()
    with pytest.raises(BoardError, match=f"(?s)would overwrite .*{resident[:12]}.*--overwrite-bootloader"):
        program(monkeypatch, chip, noise_image(chip.origin, 100))
    assert (chip.erased, chip.halted) == ([], False)
    program(monkeypatch, make(), noise_image(chip.origin + free, 100))
    board = find_board("nrf52840-dk" if chip.origin == 0 else "nucleo-f429zi")
    ours = build_image(handmade.library("cortex-m4"), board)
    program(monkeypatch, chip, ours, overwrite_bootloader=True)
    program(monkeypatch, chip, noise_image(chip.origin, 100))  # what is left of it is no obstacle


@both_chips
def test_a_plain_application_is_replaced(monkeypatch, kind):
    chip = with_programs(kind(), 0)
    program(monkeypatch, chip, noise_image(chip.origin, 100))
    assert chip.erased


def test_pyocd_files_in_the_current_folder_have_no_say(monkeypatch, tmp_path):
    (tmp_path / "pyocd.yaml").write_text("auto_unlock: true\nchip_erase: chip\n[")
    (tmp_path / "pyocd_user.py").write_text("raise SystemExit('it ran')")
    monkeypatch.chdir(tmp_path)
    chip = Nrf52840()
    program(monkeypatch, chip, noise_image(0, 100))
    assert chip.erased == [range(4096)]


@pytest.mark.parametrize(
    ("target", "address", "words"),
    [("nonesuch", 0, "pyocd pack install nonesuch"), ("nrf52840", (1 << 20) - 50, "no flash at 0x00100031")],
)
def test_a_board_file_that_does_not_fit_the_target_is_refused(monkeypatch, target, address, words):
    chip = Nrf52840()
    with pytest.raises(InputError, match=words):
        program(monkeypatch, chip, noise_image(address, 100), target)
    assert not chip.erased


@pytest.mark.parametrize(
    ("present", "port", "wanted", "outcome"),
    [
        (["683000002", "683000001"], PORT, None, "683000001"),
        (["683000002", "683000001"], PORT, "000683000002", "683000002"),
        (["ABC123"], PORT, "simulated:abc", "ABC123"),
        (["ABC123"], Port("adapter"), None, "ABC123"),
        (["ABC123", "683000001"], Port("adapter"), None, "ABC123"),
    ],
)
def test_the_probe_is_matched_by_serial_number(monkeypatch, present, port, wanted, outcome):
    plug_in(monkeypatch, serial_ports=[PORT], probes=[Probe(None, name) for name in present])
    assert find_probe(unit_of("nrf52840", probe=wanted), port).unique_id == outcome


@pytest.mark.parametrize(
    ("present", "port", "wanted", "words"),
    [
        ([], PORT, None, "No debug probe"),
        (["A1", "B2"], PORT, None, r"(?s)A1.*B2.*--probe"),
        (["A1", "A2"], PORT, "A", r"(?s)A1.*A2.*--probe"),
        (["A1"], PORT, "B2", r"(?s)no debug probe B2.*A1"),
        (["683000001"], Port("another board"), None, "--probe"),
        (["A1"], Port("socket://127.0.0.1:1"), None, "URL"),
    ],
)
def test_no_probe_is_guessed(monkeypatch, present, port, wanted, words):
    plug_in(monkeypatch, serial_ports=[PORT], probes=[Probe(None, name) for name in present])
    with pytest.raises(BoardError, match=words):
        find_probe(unit_of("nrf52840", probe=wanted), port)
