"""Keeps numpy's matrix products on one thread."""

from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import threadpool_limits


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """A sample's products are too small to share out, and the spare threads would spin on every core."""
    with threadpool_limits(1, user_api="blas"):
        yield
