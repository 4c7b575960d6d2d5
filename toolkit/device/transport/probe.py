"""A debug probe as the link: a running chip's memory through pyOCD, and the agent's rings in it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from pyocd.core import exceptions
from pyocd.core.session import Session
from pyocd.coresight.core_ids import CortexMExtension
from pyocd.probe.debug_probe import DebugProbe

from tinykiln.boards.any_chip import ChipCore, ram_ranges
from tinykiln.boards.board import PyocdFlasher
from tinykiln.boards.targets import new_session
from tinykiln.device.probes import describe
from tinykiln.device.transport import NoAgentError, rtt
from tinykiln.errors import BoardError

REMEDY = "Close any debugger on the probe, and check that the chip has power, is awake and is not locked."


class _Memory:
    def __init__(self, session: Session) -> None:
        self._target = session.target

    def read(self, address: int, size: int) -> bytes:
        with self._access():
            return bytes(self._target.read_memory_block8(address, size))

    def write(self, address: int, data: bytes) -> None:
        with self._access():
            self._target.write_memory_block8(address, list(data))
            self._target.flush()

    @contextmanager
    def _access(self) -> Iterator[None]:
        try:
            yield
        except exceptions.Error as error:
            kind = rtt.AccessError if isinstance(error, exceptions.TransferError) else OSError
            raise kind(str(error) or type(error).__name__) from None


@contextmanager
def attached(probe: DebugProbe, chip: PyocdFlasher) -> Iterator[Session]:
    """The core is never halted. On leaving, pyOCD would otherwise stop the cycle counter too."""
    options = {"connect_mode": "attach", "resume_on_disconnect": False, "cache.enable_memory": False}
    with closing(new_session(probe, chip.target, chip.pack, auto_unlock=False, **options)) as session:
        try:
            session.open()
            session.target.selected_core_or_raise  # noqa: B018
        except (exceptions.Error, OSError, KeyError, AssertionError) as error:
            cause = str(error) or type(error).__name__
            raise NoAgentError(
                f"Cannot reach {chip.target} through {describe(probe)}: {cause}.", REMEDY
            ) from None
        yield session


def read_core(probe: DebugProbe, chip: PyocdFlasher) -> ChipCore:
    with attached(probe, chip) as session:
        core = session.target.selected_core
        extensions = (CortexMExtension.FPU, CortexMExtension.DSP, CortexMExtension.MVE)
        if found := ChipCore.named(core.name, *(each in core.extensions for each in extensions)):
            return found
        raise BoardError(f"The chip has a core that tinykiln does not know: {core.name}.", "Give --cpu.")


@contextmanager
def open_rtt(
    probe: DebugProbe, chip: PyocdFlasher, address: int | None, spans: Sequence[range] | None, remedy: str
) -> Iterator[rtt.RttTransport]:
    """The rings at `address`, or else those in `spans`, which by default are all of the chip's RAM."""
    with ExitStack() as stack:
        session = stack.enter_context(attached(probe, chip))
        memory = _Memory(session)
        try:
            served = [address] if address is not None and rtt.is_served(memory, address) else []
            blocks = (
                () if served else rtt.search(memory, ram_ranges(session.target) if spans is None else spans)
            )
            served += [each for each in blocks if each != address and rtt.is_served(memory, each)]
        except OSError as error:
            raise BoardError(f"The link through {describe(probe)} broke: {error}.", REMEDY) from None
        if not served:
            raise NoAgentError(
                f"The {chip.target} behind {describe(probe)} runs no agent that listens to it.", remedy
            )
        if len(served) > 1:
            raise BoardError(
                f"The {chip.target} runs {len(served)} agents, at {' and '.join(map(hex, served))}.",
                f"Choose one, as in --port rtt://{chip.target}/{served[0]:#x}.",
            )
        yield rtt.RttTransport(memory, served[0])
