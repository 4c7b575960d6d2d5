"""The import check runs while the board does, and ends with it."""

import threading

import psutil
import pytest

import tinykiln
from support.example import MODEL
from tinykiln import BoardError
from tinykiln.flows import pipeline
from tinykiln.flows.validation import background
from tinykiln.formats.runtime import Runtime
from tinykiln.formats.source_check import SourceCheck

pytestmark = pytest.mark.slow


def test_it_overlaps_the_run_and_joins_the_verdict_and_a_lost_board_ends_it(monkeypatch):
    is_checking, is_running, run_model = threading.Event(), threading.Event(), pipeline.run_model

    def check(*_):
        is_checking.set()
        assert is_running.wait(60)
        return SourceCheck("a runtime", "differs", "as planted")

    def run(*arguments):
        assert is_checking.wait(60)
        is_running.set()
        return run_model(*arguments)

    monkeypatch.setattr(background, "check_import", check)
    monkeypatch.setattr(pipeline, "run_model", run)
    result = tinykiln.deploy(MODEL, samples=1, board="host")
    assert result.failures == ("The imported model differs from the file in a runtime: as planted",)

    def endless_check(*_):
        process = Runtime()._process
        started.append(process.pid)
        is_checking.set()
        process.wait(60)

    def lost(*_):
        assert is_checking.wait(60)
        raise BoardError("The board is gone.", "Plug it in.")

    started = []
    is_checking.clear()
    monkeypatch.setattr(background, "check_import", endless_check)
    monkeypatch.setattr(pipeline, "connect", lost)
    with pytest.raises(BoardError):
        tinykiln.deploy(MODEL, samples=1, board="host")
    assert not psutil.pid_exists(started[0])
