import pytest

import tinykiln
from support import desk, handmade
from support.example import MODEL, SAMPLES, run_json
from support.options import build_options
from tinykiln.boards import find_board
from tinykiln.firmware import build_image
from tinykiln.flows.build import build_library
from tinykiln.formats import load_model

BOARD = find_board("virtual-m4")


@pytest.fixture(scope="module")
def built():
    library = build_library(load_model(MODEL), build_options(BOARD.cpu, {}))
    return library, build_image(library, BOARD)


def validate_flash(capfd, flash, *flags):
    with desk.serving(BOARD, lambda: flash) as url:
        return run_json(capfd, "validate", MODEL, "--port", url, "--data", SAMPLES, "--samples", 4, *flags)


@pytest.mark.slow
def test_a_flashed_board_passes(built, capfd):
    status, result = validate_flash(capfd, built[1].flash.data)
    assert (status, result["verdict"], result["samples"], result["mismatches"]) == (0, "pass", 4, 0)
    assert (result["first_differing_layer"], result["accuracy"] > 0.5) == (None, True)


@pytest.mark.slow
def test_a_fault_in_one_layer_is_named(built, capfd):
    library, image = built
    number = [at for at, layer in enumerate(library.layers) if layer.macs][1]
    at = image.objects["constants"] + library.schedule.layers[number].addresses[-1][1] - image.flash.address
    flash = bytearray(image.flash.data)
    flash[at : at + 32] = bytes(byte ^ 0x40 for byte in flash[at : at + 32])
    status, result = validate_flash(capfd, flash)
    assert (status, result["first_differing_layer"]) == (1, library.layers[number].name)
    assert f"The first layer that differs is {number} " in result["failures"][-1]


@pytest.mark.slow
def test_another_model_is_board_trouble_and_is_left_in_place(tmp_path):
    flash = desk.FileFlash(tmp_path)
    board = desk.real_board(flash.flasher)
    other = build_image(handmade.library(board.cpu), board)
    with (
        desk.serving(board, lambda: other.flash.data) as url,
        pytest.raises(tinykiln.BoardError, match="holds another model") as caught,
    ):
        tinykiln.validate(MODEL, board=board, port=url)
    assert (caught.value.exit_status, flash.times_flashed) == (3, 0)


def test_firmware_for_another_board_is_refused(built, capfd):
    image = build_image(built[0], BOARD.model_copy(update={"name": "a-board-with-a-longer-name"}))
    status, result = validate_flash(capfd, image.flash.data, "--board", BOARD.name)
    assert (status, "another board file" in result["error"]) == (3, True)
