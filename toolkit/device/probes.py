"""Finding a unit's debug probe."""

from contextlib import closing

from pyocd.core import exceptions
from pyocd.probe.aggregator import DebugProbeAggregator
from pyocd.probe.debug_probe import DebugProbe

from tinykiln.boards.targets import new_session
from tinykiln.device.transport import ports
from tinykiln.device.transport.ports import MissingPortError, Port, plain_serial
from tinykiln.device.unit import BoardUnit
from tinykiln.errors import BoardError

NO_PROBE_REMEDY = (
    "Check the cable. A J-Link needs SEGGER's J-Link software, an ST-LINK on Windows needs ST's driver, "
    "and on Linux a probe needs a udev rule."
)
FAILURES = (exceptions.Error, OSError)


def list_probes(wanted: str | None = None) -> list[DebugProbe]:
    """`wanted` is as in pyOCD: part of a serial number, perhaps after a type, or remote:HOST:PORT."""
    with closing(new_session(None)):  # probe drivers take their options from the newest session
        try:
            return list(DebugProbeAggregator.get_all_connected_probes(wanted))
        except (*FAILURES, ValueError) as error:
            raise BoardError(f"Cannot look for debug probes: {error}.", NO_PROBE_REMEDY) from None


def describe(probe: DebugProbe) -> str:
    return f"{probe.unique_id} ({probe.description})"


def named_probe(wanted: str | None, user: str) -> DebugProbe:
    """With no name, the only one."""
    if not wanted:
        return _only(present := list_probes(), present, user)
    if not (fitting := list_probes(wanted if ":" in wanted else plain_serial(wanted) or "0")):
        raise MissingPortError(_listed(f"There is no debug probe {wanted}.", list_probes()), NO_PROBE_REMEDY)
    return _only(fitting, fitting, user)


def find_probe(unit: BoardUnit, port: Port) -> DebugProbe:
    """The probe that was asked for, or the one that shares the port's USB device, or the only free one."""
    if unit.probe:
        return named_probe(unit.probe, port.name)
    if port.is_url:
        raise BoardError(
            f"{unit.board.name} at {port.name} needs flashing, and a URL does not tell which probe to use.",
            "Give --probe SERIAL_NUMBER, or --probe remote:HOST:PORT for a `pyocd server` beside the board.",
        )
    present = list_probes()
    taken = {plain_serial(other.serial_number or "") for other in ports.usb_ports()}
    own = [p for p in present if plain_serial(p.unique_id) == plain_serial(port.serial_number or "")]
    free = [probe for probe in present if plain_serial(probe.unique_id) not in taken]
    return _only(own or free, present, port.name if present else unit.board.name)


def _only(fitting: list[DebugProbe], present: list[DebugProbe], user: str) -> DebugProbe:
    if len(fitting) == 1:
        return fitting[0]
    if not present:
        raise MissingPortError(f"No debug probe was found for {user}.", NO_PROBE_REMEDY)
    message = _listed(f"It is not clear which debug probe goes with {user}.", present)
    raise BoardError(message, "Choose one with --probe SERIAL_NUMBER.")


def _listed(sentence: str, probes: list[DebugProbe]) -> str:
    return "\n  ".join([f"{sentence} The probes are:", *map(describe, probes)]) if probes else sentence
