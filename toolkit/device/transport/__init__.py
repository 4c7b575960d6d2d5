"""What carries bytes between the host and the agent."""

from typing import Protocol

from tinykiln.errors import BoardError


class NoAgentError(BoardError):
    """A probe cannot reach the chip as it runs, or sees that it runs no agent."""


class Transport(Protocol):
    """A byte stream, which may lose or damage bytes. One that is broken raises OSError."""

    @property
    def baud(self) -> int | None:
        """The rate of the UART that the bytes cross, if they cross one."""

    @property
    def can_set_baud(self) -> bool: ...

    def set_baud(self, baud: int) -> bool:
        """Whether the rate is now this one. A refusal leaves it as it was."""

    def transfer_seconds(self, size: int) -> float:
        """How long this many bytes take to cross."""

    def read(self, until: bytes) -> bytes:
        """What has arrived, up to and with the first `until`. It waits a fraction of a second at most."""

    def write(self, data: bytes) -> None: ...
