"""What stops a stream. Each kind raises its own bit of the STATUS register, if the NPU has one."""


class Fault(Exception):
    """A command or value that is invalid, or that the model does not cover."""

    status = 1 << 4


class BusFault(Fault):
    status = 1 << 2


class WeightFault(Fault):
    status = 1 << 7


def require_at_most(count: int, limit: int, what: str) -> None:
    """Keeps a damaged size from taking the host's memory or time."""
    if count > limit:
        raise Fault(f"{count:,} {what} are more than the {limit:,} that the model takes")
