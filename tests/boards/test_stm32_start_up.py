"""The Nucleo images' start-up, on models that hold it to ST's rules."""

import functools
import re
import zipfile
from importlib import resources
from xml.etree import ElementTree

import pytest

from support import handmade, stm32_registers
from support.stm32_chips import MHZ, Stm32F411, Stm32F429, Stm32H743, Stm32L4R5, Stm32U575
from tinykiln import InputError
from tinykiln.boards import find_board
from tinykiln.firmware import build_image

F411, F429, H743 = "nucleo-f411re", "nucleo-f429zi", "nucleo-h743zi"
L4R5, U575 = "nucleo-l4r5zi", "nucleo-u575zi-q"
CHIPS = {F411: Stm32F411, F429: Stm32F429, H743: Stm32H743, L4R5: Stm32L4R5, U575: Stm32U575}
WIRING = {
    F411: ("USART2", "A", (2, 3)),
    F429: ("USART3", "D", (8, 9)),
    H743: ("USART3", "D", (8, 9)),
    L4R5: ("LPUART1", "G", (7, 8), 8),
    U575: ("USART1", "A", (9, 10)),
}
"""The USART, port and pins that reach the ST-LINK, as in Zephyr's board files."""
REVISION_Y = {"DBGMCU.IDC.REV_ID": 0x1003}


@functools.cache
def built(name, mhz):
    board = find_board(name)
    board = board.model_copy(update={"clock_hz": mhz * MHZ}) if mhz else board
    return board, build_image(handmade.library(board.cpu), board)


def boot(name, mhz=None, **conditions):
    return CHIPS[name](*built(name, mhz), **conditions)


def counts_cycles(chip):
    return bool(chip.call("kiln_start_cycles") & 0xFF)


def assert_wired(chip, usart, port, pins, alternate=7):
    assert chip.baud(usart) == pytest.approx(115_200, rel=0.005)
    assert [chip[f"{usart}.CR1.{bit}"] for bit in ("UE", "TE", "RE")] == [1, 1, 1]
    for pin in range(16):
        half = "AFRL" if pin < 8 else "AFRH"
        mode, function = chip[f"GPIO{port}.MODER.MODER{pin}"], chip[f"GPIO{port}.{half}.{half}{pin}"]
        at_reset = chip.REGISTERS[f"GPIO{port}.MODER"].reset >> 2 * pin & 3
        assert (mode, function) == ((2, alternate) if pin in pins else (at_reset, 0))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "mhz"), [(F411, 100), (F429, 180), (H743, 480), (L4R5, 120), (U575, 160)])
def test_a_board_starts_at_its_rated_clock_with_its_uart_on_the_st_link(name, mhz):
    chip, board = boot(name), find_board(name)
    assert chip.core_hz() == board.clock_hz == mhz * MHZ
    assert_wired(chip, *WIRING[name])
    for baud in (board.fast_baud, board.baud):
        chip.call("kiln_set_baud", baud)
        assert chip.baud(WIRING[name][0]) == pytest.approx(baud, rel=0.005)
    assert_wired(chip, *WIRING[name])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "mhz"), [(F411, 48), (F429, 91), (F429, 168), (H743, 96), (H743, 430), (L4R5, 80), (U575, 98)]
)
def test_a_board_file_may_lower_the_clock(name, mhz):
    chip = boot(name, mhz)
    assert chip.core_hz() == mhz * MHZ
    assert_wired(chip, *WIRING[name])
    board = built(name, mhz)[0]
    assert board.flash_timing.wait_states + 1 == (chip["FLASH.ACR.LATENCY"] + 1) * board.flash.timing.divider


@pytest.mark.slow
@pytest.mark.parametrize("chip_name", ["stm32f411re", "stm32h743zi"])
def test_a_board_file_may_use_another_usart(chip_name, tmp_path):
    (tmp_path / "board.toml").write_text(
        f'format = 1\nextends = "{chip_name}"\n'
        "driver.defines = { USART = 1, TX_PIN = 0x09, RX_PIN = 0x0A, ALTERNATE_FUNCTION = 7 }"
    )
    board = find_board(tmp_path)
    chip = CHIPS[chip_name.replace("stm32", "nucleo-")](
        board, build_image(handmade.library(board.cpu), board)
    )
    assert_wired(chip, "USART1", "A", (9, 10))


@pytest.mark.parametrize(("name", "wait_states"), [(F411, 3), (F429, 5)])
def test_an_f4_has_its_flash_accelerator_on_and_no_needless_wait_state(name, wait_states):
    chip = boot(name)
    fields = [chip[f"FLASH.ACR.{field}"] for field in ("LATENCY", "PRFTEN", "ICEN", "DCEN")]
    assert fields == [wait_states, 1, 1, 1]


def test_the_h743_protects_memory_and_invalidates_its_caches_before_it_enables_them():
    chip = boot(H743)
    assert (chip["CORE.CCR.IC"], chip["CORE.CCR.DC"], chip["FLASH.ACR.LATENCY"]) == (1, 1, 4)
    order = [name for name, _ in chip.writes]
    assert not {"CORE.DCISW", "CORE.ICIALLU", "CORE.MPU_CTRL"} & set(order[order.index("CORE.CCR") :])
    assert chip.written("CORE.ICIALLU")
    assert len(set(chip.written("CORE.DCISW"))) == 16 * 1024 // 32
    assert chip.written("CORE.MPU_RBAR") == [0, 0x2400_0000 - 1024]
    assert chip.written("CORE.MPU_RASR") == [0x1000_873F, 0x1000_0013]
    assert (chip["CORE.MPU_CTRL.ENABLE"], chip["CORE.MPU_CTRL.PRIVDEFENA"]) == (1, 1)
    assert (chip["FMC.BCR1.MBKEN"], chip["RCC.AHB3ENR.FMCEN"], chip["USART3.CR3.OVRDIS"]) == (0, 0, 1)
    assert not chip.written("AXI.AXI_TARG7_FN_MOD")


@pytest.mark.parametrize(("mhz", "counts"), [(None, False), (400, True)])
def test_revision_y_of_the_h743_gets_its_workaround_and_is_not_overclocked(mhz, counts):
    chip = boot(H743, mhz, preset=REVISION_Y)
    assert chip["AXI.AXI_TARG7_FN_MOD.READ_ISS_OVERRIDE"]
    assert chip.core_hz() == 400 * MHZ
    assert counts_cycles(chip) == counts
    assert_wired(chip, *WIRING[H743])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "stuck"),
    [
        (F411, "RCC.CR.PLLRDY"),
        (F429, "PWR.CSR.ODSWRDY"),
        (F429, "RCC.CFGR.SWS"),
        (H743, "PWR.CSR1.ACTVOSRDY"),
        (H743, "RCC.CR.PLL1RDY"),
        (L4R5, "RCC.CR.PLLRDY"),
        (U575, "PWR.VOSR.BOOSTRDY"),
    ],
)
def test_a_clock_that_does_not_start_leaves_a_working_uart_and_no_timing(name, stuck):
    chip = boot(name, stuck=stuck)
    assert chip.core_hz() <= 64 * MHZ
    assert not counts_cycles(chip)
    assert_wired(chip, *WIRING[name])


@pytest.mark.sampled
@pytest.mark.parametrize("name", CHIPS)
def test_start_up_copes_with_clocks_that_a_boot_loader_left_running(name):
    chip = boot(name, 96)
    invalidations = len(chip.written("CORE.DCISW"))
    _, image = built(name, None)
    chip.restart(image)
    assert chip.core_hz() == find_board(name).clock_hz
    assert len(chip.written("CORE.DCISW")) == invalidations
    assert_wired(chip, *WIRING[name])


@pytest.mark.parametrize("name", CHIPS)
def test_the_cycle_count_goes_past_32_bits(name):
    chip = boot(name)
    assert counts_cycles(chip)
    assert [chip[f] for f in ("CORE.DEMCR.TRCENA", "CORE.DWT_CTRL.CYCCNTENA", "TIM5.CR1.CEN")] == [1, 1, 1]
    order = [name for name, _ in chip.writes]
    assert order.index("CORE.DWT_LAR") < order.index("CORE.DWT_CTRL")
    assert order.index("TIM5.PSC") < order.index("TIM5.EGR")
    assert (chip["CORE.DWT_LAR.KEY"], chip.values["TIM5.ARR"]) == (0xC5ACCE55, 2**32 - 1)
    ticks_per_cycle = 2 * chip.apb_hz(1) / (chip["TIM5.PSC.PSC"] + 1) / chip.core_hz()
    for cycles in (5, 2**32 - 1, 2**32, 2**40 + 12345):
        chip.values |= {"CORE.DWT_CYCCNT": cycles % 2**32, "TIM5.CNT": int((cycles + 50) * ticks_per_cycle)}
        assert chip.call("kiln_read_cycles") == cycles


def svd_registers(svd):
    """By name: the address, and each field's bits. A field that is listed bit by bit is also given whole."""
    peripherals = {node.findtext("name"): node for node in ElementTree.fromstring(svd).iter("peripheral")}
    registers = {}
    for name, peripheral in peripherals.items():
        for register in peripherals.get(peripheral.get("derivedFrom"), peripheral).iter("register"):
            fields = {}
            for field in register.iter("field"):
                low, width = int(field.findtext("bitOffset")), int(field.findtext("bitWidth"))
                for spelling in {field.findtext("name"), re.sub(r"(?<=\D)\d$", "", field.findtext("name"))}:
                    fields.setdefault(spelling, set()).update(range(low, low + width))
            address = int(peripheral.findtext("baseAddress"), 0) + int(register.findtext("addressOffset"), 0)
            registers[f"{name.upper()}.{register.findtext('name')}"] = address, fields
    return registers


@pytest.mark.slow
def test_the_f4_model_agrees_with_the_svd_file_from_st():
    with zipfile.ZipFile(str(resources.files("pyocd") / "debug" / "svd" / "svd_data.zip")) as archive:
        theirs = svd_registers(archive.read("STM32F429x.svd"))
    for name, ours in stm32_registers.F4.items():
        if not name.startswith("CORE."):
            address, fields = theirs[name]
            assert ours.address == address, name
            assert {f: set(bits) for f, bits in ours.fields.items()} == {f: fields[f] for f in ours.fields}


def test_the_pyocd_target_for_the_f411_has_its_sectors_and_needs_no_more_ram():
    from pyocd.target import TARGET

    board = find_board(F411)
    regions = [region for region in TARGET[board.flasher.target].MEMORY_MAP if region.is_flash]
    sectors = [
        region.sector_size // 1024 for region in regions for _ in range(0, region.length, region.sector_size)
    ]
    assert (regions[0].start, sectors) == (board.flash.origin, [16, 16, 16, 16, 64, 128, 128, 128])
    algorithm = regions[0].algo
    assert max(algorithm["page_buffers"]) + regions[0].page_size <= board.ram.end
    assert max(algorithm["begin_stack"], algorithm["analyzer_address"]) < board.ram.end


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('extends = "stm32f429zi"', "needs USART, TX_PIN"),
        ('extends = "nucleo-f411re"\nclock_hz = 120_000_000', "chip's rating"),
        ('extends = "nucleo-f411re"\ndriver.defines.USART = 3', "no USART3"),
        ('extends = "nucleo-f429zi"\nfast_baud = 4_000_000', "cannot make baud"),
        ('extends = "nucleo-h743zi"\nclock_hz = 401_000_000', "even number of MHz"),
    ],
)
def test_a_setting_that_the_chip_cannot_meet_is_refused(keys, message, tmp_path):
    (tmp_path / "board.toml").write_text(f"format = 1\n{keys}")
    board = find_board(tmp_path)
    with pytest.raises(InputError, match=message):
        build_image(handmade.library(board.cpu), board)
