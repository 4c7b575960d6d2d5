"""A sample of each soak in `benchmarks.soak`."""

import sys

import pytest

from benchmarks.soak import endurance, graphs
from support import cores, needs

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", cores.seeds(6))
def test_a_random_graph_with_random_options_passes_or_is_refused(seed):
    needs.program("qemu-system-arm")
    board, outcome, said = graphs.run_case(seed)
    assert outcome != graphs.FAULT, f"On {board}: {said}"


@pytest.mark.skipif(sys.platform == "win32", reason="counts file descriptors")
def test_deploying_again_leaves_no_more_threads_files_or_children():
    needs.program("qemu-system-arm")
    first, second = (endurance.use_after(len(endurance.CALLS)) for _ in range(2))
    assert not second.holds_more_than(first), (first, second)
