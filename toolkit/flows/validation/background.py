"""The import check, beside the build and the board's run. Both mostly wait for other processes."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

from tinykiln.flows.dataset import Dataset
from tinykiln.flows.model import Model
from tinykiln.flows.request import Request
from tinykiln.flows.validation.checks import OutputCheck
from tinykiln.flows.validation.source import check_import
from tinykiln.formats.runtime import Runtimes
from tinykiln.formats.source_check import SourceCheck


@contextmanager
def import_check_beside(
    request: Request, model: Model, data: Dataset, ran: OutputCheck
) -> Iterator[Callable[[], SourceCheck]]:
    """Gives a call that waits for the result. Leaving the block before that ends the check."""
    silent, runtimes = replace(request, progress=lambda *_: None), Runtimes()
    with ThreadPoolExecutor(1, initializer=runtimes.adopt_thread) as pool:
        found = pool.submit(check_import, silent, model, data, ran)

        def result() -> SourceCheck:
            request.announce("Checking against the model's own runtime")
            return found.result()

        try:
            yield result
        finally:
            runtimes.abandon()
