"""The host's link and flows against the real agent, over a wire that misbehaves. No real time passes."""

import functools
import itertools
import random
import subprocess
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from support import cores
from support.wire import BANNER, CYCLES, FAST, SIZE, SLOW, DebugPort, Wire, build_for_host, load_board
from tinykiln import BoardError
from tinykiln.device.protocol import link
from tinykiln.device.protocol.agent import Agent
from tinykiln.device.protocol.frames import END, Command
from tinykiln.flows.validation.running import measure_sample
from tinykiln.graph import ElementType, TensorType
from tinykiln.targets.library import IoTensor

PORT = IoTensor("x", TensorType(ElementType.UINT8, (SIZE,)), 0, SIZE)
LIBRARY = SimpleNamespace(inputs=[PORT], outputs=[PORT], layers=(), arena=SIZE, bases=())


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    return load_board(tmp_path_factory.mktemp("agent"))


@pytest.fixture(scope="module", params=["serial", "probe"])
def new_wire(request, board, tmp_path_factory):
    if request.param == "serial":
        return functools.partial(Wire, board)
    return functools.partial(DebugPort, load_board(tmp_path_factory.mktemp("agent"), "-DRTT"))


@pytest.fixture(autouse=True)
def sequence_numbers_wrap(monkeypatch):
    monkeypatch.setattr(link.secrets, "randbelow", lambda limit: limit - 9)


def agent_on(wire):
    return Agent(wire.link())


def run_samples(wire, count=2):
    agent = agent_on(wire)
    agent.identify()
    for x in np.random.default_rng(0).integers(256, size=(count, SIZE), dtype=np.uint8):
        (y,), counters = measure_sample(agent, LIBRARY, [x])
        assert np.array_equal(y, 3 * x + 1)
        assert counters.cycles == CYCLES


def spoil(kind, wire, data, rng):
    at = rng.randrange(len(data) or 1)
    span = rng.choice([1, 1, 3, 40])
    if kind == "drop":
        return data[:at] + data[at + span :] if rng.random() < 0.7 else b""
    if kind == "flip":
        return data[:at] + bytes(b ^ 1 << rng.randrange(8) for b in data[at : at + span]) + data[at + span :]
    if kind == "repeat":
        return data[: at + span] + data[at:] if rng.random() < 0.5 else data * 2
    if kind == "noise":
        return data[:at] + rng.choice([END, b"\xdb", rng.randbytes(span), BANNER]) + data[at:]
    if kind == "delay":
        wire.delay(rng.choice([0.2, 2, 7]))
    elif kind == "reset":
        wire.boot(rng.choice([b"", BANNER]))
        return rng.choice([data, data[:at], data[at:]])
    else:
        wire.unplug()
    return data


RECOVERABLE = ["drop", "flip", "repeat", "noise", "delay", "reset"]


def faulty_wire(new_wire, rng, choose):
    """`choose` gives the kind of fault for the frame with that number, or None."""
    wire = new_wire(fast=rng.choice([0, FAST]), run_seconds=rng.choice([0.01, 3, 8]))
    wire.faults, numbers = Counter(), itertools.count()

    def disturb(_direction, data):
        if kind := choose(next(numbers)):
            wire.faults[kind] += 1
            return spoil(kind, wire, data, rng)
        return data

    wire.disturb = disturb
    return wire


@pytest.mark.sampled
@pytest.mark.parametrize("kind", RECOVERABLE)
def test_any_one_fault_is_survived(new_wire, kind):
    for seed in cores.seeds(200 if new_wire.func is Wire else 44):
        wire = faulty_wire(new_wire, random.Random(seed), {seed % 22: kind}.get)
        run_samples(wire)
        assert wire.faults == {kind: 1}


@pytest.mark.slow
def test_storms_of_faults_end_in_the_right_result_or_in_a_cause(new_wire):
    outcomes = Counter()
    for seed in cores.seeds(1000 if new_wire.func is Wire else 80):
        rng = random.Random(seed)
        rate = rng.choice([0.05, 0.15, 0.3, 0.7] if new_wire.func is Wire else [0.01, 0.03, 0.1, 0.5])
        kinds = rng.sample([*RECOVERABLE, "unplug"], rng.randint(1, 4))
        wire = faulty_wire(new_wire, rng, lambda _, r=rng, k=kinds, p=rate: r.random() < p and r.choice(k))
        try:
            run_samples(wire)
            outcomes["recovered"] += bool(wire.faults)
        except BoardError as error:
            outcomes[error.message.split(":")[0]] += 1
            explained = error.exit_status == 3 and error.remedy and wire.faults
            assert explained, seed
    assert outcomes["recovered"] > outcomes.total() / 3
    for cause in ("link to the board broke", "restarted", "keeps damaging"):
        assert any(cause in message for message in outcomes), outcomes


def test_a_reset_before_any_request_repeats_the_sample(board):
    for before in range(12):
        wire = Wire(board)
        numbers = itertools.count()

        def disturb(direction, data, wire=wire, numbers=numbers, before=before):
            if direction == "request" and next(numbers) == before:
                wire.boot()
            return data

        wire.disturb = disturb
        run_samples(wire)
        assert wire.variable("baud") == FAST


def on_request(wire, command, action):
    def disturb(direction, data):
        if direction == "request" and data[2] == command:
            action()
        return data

    wire.disturb = disturb


def test_a_model_that_always_resets_the_board_is_reported(board):
    wire = Wire(board)
    on_request(wire, Command.RUN, wire.boot)
    with pytest.raises(BoardError, match="restarted"):
        run_samples(wire)


def test_firmware_that_changes_under_a_session_is_refused(board):
    wire = Wire(board)
    on_request(wire, Command.READ, lambda: wire.boot(digest=1))
    with pytest.raises(BoardError, match="firmware changed"):
        run_samples(wire)


def test_frames_shrink_on_a_line_that_damages_every_long_one(board):
    wire = Wire(board)
    wire.disturb = lambda _, data: data[:300] + data[301:]
    run_samples(wire)


def test_the_link_speeds_up_and_the_next_host_calls_the_board_back(board):
    wire = Wire(board)
    run_samples(wire)
    assert wire.baudrate == wire.variable("baud") == FAST
    wire.baudrate = SLOW
    assert agent_on(wire).probe().board == "simulated"


class SlowAdapter(Wire):
    def __setattr__(self, name, value):
        if name == "baudrate" and value > SLOW:
            raise ValueError("unsupported baud rate")
        super().__setattr__(name, value)


@pytest.mark.parametrize("trouble", ["adapter", "request", "reply"])
def test_a_fast_rate_that_does_not_work_is_given_up(board, trouble):
    wire = SlowAdapter(board) if trouble == "adapter" else Wire(board)
    wire.disturb = lambda direction, data: b"" if direction == trouble and wire.baudrate == FAST else data
    run_samples(wire, count=5)
    assert wire.baudrate == wire.variable("baud") == SLOW


@pytest.mark.parametrize(
    ("slow", "sends", "message"),
    [
        (SLOW, b"", "the port is silent"),
        (SLOW, b"Hello World! nrf52840dk\r\n", "other firmware, which prints 'Hello World! nrf52840dk"),
        (SLOW, b"\x80\xf8\x00\xfe\x80", "only garbage at 115,200 baud"),
        (9600, None, "answers at 9,600, not 115,200"),
        (921_600, None, "answers at 921,600, not 115,200"),
    ],
)
def test_a_failed_handshake_names_its_cause(board, slow, sends, message):
    wire = Wire(board, slow=slow)
    wire.disturb = lambda direction, data: data if direction == "request" or sends is None else sends
    with pytest.raises(BoardError, match=message):
        agent_on(wire).identify()
    assert wire.baudrate == SLOW


def test_an_echo_is_not_taken_for_an_answer(board):
    wire = Wire(board)
    wire.write = wire.say
    with pytest.raises(BoardError, match="only echoes"):
        agent_on(wire).identify()


def test_the_parser_survives_fuzzing_under_sanitizers(tmp_path):
    flags = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    program = build_for_host("fuzz_agent.c", tmp_path / "fuzz", *flags)
    done = subprocess.run([program, str(len(cores.seeds(200_000)))], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert min(map(int, done.stdout.split())) > 5000, "a status was hardly reached"
