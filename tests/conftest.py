import gc
import os
import tempfile
from collections import Counter

import pytest

# Test workers already fill every core, and a BLAS thread pool in each would only contend.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_configure(config):
    """A run has one build cache of its own, which its workers and subprocesses inherit."""
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    gc.set_threshold(20_000)  # as the command line does
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="tinykiln-test-cache-")
        config.add_cleanup(folder.cleanup)
        patch.setenv("TINYKILN_CACHE_DIR", folder.name)
        patch.delenv("TINYKILN_NO_CACHE", raising=False)
        patch.delenv("TINYKILN_CACHE_SIZE", raising=False)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = Counter()
    for item in items:
        if item.get_closest_marker("sampled") and not item.get_closest_marker("slow"):
            if seen[item.function] % 8:
                item.add_marker(pytest.mark.slow)
            seen[item.function] += 1


def pytest_collection_finish(session):
    """The cache's keys cannot see patched code, so it is off for as long as a test's patch lasts."""
    gc.freeze()
    patch, plain_setattr = pytest.MonkeyPatch(), pytest.MonkeyPatch.setattr
    session.config.add_cleanup(patch.undo)

    def setattr_with_no_cache(self, *arguments, **keywords):
        self.setenv("TINYKILN_NO_CACHE", "1")
        plain_setattr(self, *arguments, **keywords)

    patch.setattr(pytest.MonkeyPatch, "setattr", setattr_with_no_cache)


@pytest.fixture
def no_cache(monkeypatch):
    """For a test that must really build twice."""
    monkeypatch.setenv("TINYKILN_NO_CACHE", "1")
