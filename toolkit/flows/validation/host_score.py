"""--board-samples: all of the data runs as portable C on the host, and only some of it on the board.

Each of the two runs is held to the reference executor, so neither is judged by the other.
"""

from dataclasses import replace

from tinykiln.flows.results import HostScore
from tinykiln.flows.validation.checks import OutputCheck
from tinykiln.flows.validation.compare import DutRun


def with_host_score(run: DutRun, on_host: DutRun, on_board: OutputCheck) -> DutRun:
    """The board's run, with the figures and the failures of the host's."""
    stream = run.stream and on_host.stream and replace(run.stream, labelled=on_host.stream.labelled)
    words = "The portable code on the host differs from the reference on"
    failures = replace(on_host, mismatch_words=words, layer_mismatch=None).failures
    return replace(
        run,
        scorecard=on_host.scorecard,
        stream=stream,
        host=HostScore(samples=on_host.samples, mismatches=on_host.mismatches, spread=on_board.is_spread),
        host_failures=tuple(each for each in failures if each not in run.failures),
    )
