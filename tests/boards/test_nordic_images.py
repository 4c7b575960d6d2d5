import pytest

from support import needs, renode
from support.flashed import assert_passes_without_figures, example_image
from tinykiln.boards import find_board
from tinykiln.device.emulators import qemu


@pytest.mark.slow
def test_the_microbit_image_passes_on_qemu(tmp_path):
    needs.program("qemu-system-arm")
    with qemu.running("microbit", example_image("microbit", tmp_path)) as port:
        assert_passes_without_figures("microbit", port)


@pytest.mark.boards
def test_the_nrf52840_image_passes_on_renode(tmp_path):
    # The chip has both modes of the UART at one address, and Renode one at a time. It has no DWT either.
    additions = (
        "uart0:\n    easyDMA: false\n\ndwt: Miscellaneous.DWT @ sysbus 0xE0001000\n    frequency: 64000000"
    )
    image = example_image("nrf52840-dk", tmp_path)
    with renode.running("cpus/nrf52840.repl", "uart0", image, additions) as port:
        assert_passes_without_figures("nrf52840-dk", port)


@pytest.mark.boards
def test_the_nrf5340_image_passes_on_renodes_models_of_its_peripherals(tmp_path):
    machine = f"""{renode.bare_machine(find_board("nrf5340-dk"))}
uart: UART.NRF52840_UART @ sysbus 0x50008000
    easyDMA: true

clock: Miscellaneous.NRF_CLOCK @ sysbus 0x50005000

sysbus:
    init:
        Tag <0x00FF0300, 0x00FF0303> "NO_TRIM" 0xFFFFFFFF
"""
    with renode.running(None, "uart", example_image("nrf5340-dk", tmp_path), machine) as port:
        assert_passes_without_figures("nrf5340-dk", port)
