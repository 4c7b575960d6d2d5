"""The layers of a decision against the rule in words, and rules as users state them."""

import json
from collections import deque

import numpy as np
import pytest

from support import needs
from support.sounds import chained, network_file
from tinykiln import InputError, ops
from tinykiln.frontends.decision import NEVER, Decision
from tinykiln.frontends.scoring import add_decision
from tinykiln.graph import ElementType, Graph, Quantization, TensorType
from tinykiln.ops.stacked import execute_stacked

WAKE_WORD = "mww_okay_nabu_v2.tflite"


def by_hand(rule, scores):
    last, wait = deque([np.zeros(scores.shape[1])] * rule.smoothing, rule.smoothing), rule.settling
    for row in scores:
        last.append(row)
        means = np.mean(last, axis=0)
        above = [at for at, mean in enumerate(means) if mean > rule.thresholds[at]]
        fires = above and not wait
        yield max(above, key=lambda at: means[at]) if fires else -1
        wait = rule.refractory if fires else max(wait - 1, 0)


@pytest.mark.parametrize("seed", range(24))
def test_the_layers_and_the_hosts_scoring_follow_the_rule(seed):
    rng, count = np.random.default_rng(seed), 1 + seed % 4
    kind, zero = [(ElementType.UINT8, 0), (ElementType.INT8, -128), (ElementType.FLOAT32, None)][seed % 3]
    thresholds = [*rng.choice([0.25, 0.5, 0.61, NEVER], count - 1), 0.5]
    step = None if zero is None else 1 / 256
    rule = Decision(tuple(thresholds), *map(int, rng.integers((1, 0, 0), (6, 5, 9))), step=step)
    graph, steps = Graph(), rng.integers(0, 8, (200, 1, count)) * 32
    x = graph.add_input(TensorType(kind, (1, count), step and Quantization.per_tensor(step, zero)))
    graph.outputs = [add_decision(rule, x)]
    stored = (steps + zero if step else steps / 256).astype(kind.dtype)
    found = execute_stacked(graph, [stored], {})[0].ravel()
    assert found.tolist() == list(by_hand(rule, steps[:, 0] / 256))
    calls, classes = rule.detections(steps / 256)
    assert (calls.tolist(), classes.tolist()) == (
        np.flatnonzero(found >= 0).tolist(),
        found[found >= 0].tolist(),
    )
    assert len(calls)


def test_microwakewords_json_gives_the_rule_with_or_without_the_front_end(tmp_path):
    keys = json.loads((needs.corpus() / "audio" / "okay_nabu.json").read_text())
    keys["micro"] |= {"probability_cutoff": 0.8, "sliding_window_size": 7}
    (file := tmp_path / "word.json").write_text(json.dumps(keys), "utf-16")
    for keywords in ({"frontend": file}, {"decision": file}, {"frontend": "microwakeword", "decision": file}):
        rule = chained(WAKE_WORD, **keywords).decision
        assert (rule.smoothing, rule.refractory, rule.limits.tolist()) == (7, 33, [0.8 * 255 * 7])
    rule = chained(WAKE_WORD, frontend=file, threshold="60%", refractory="90ms").decision
    assert (rule.thresholds, rule.smoothing, rule.refractory) == ((0.6,), 7, 2)
    assert len(chained(WAKE_WORD, frontend="microwakeword", decision="none").reference.outputs) == 1


def test_io_changes_neither_the_features_nor_the_decision():
    plain, floats = (chained(WAKE_WORD, frontend="microwakeword", io=io) for io in (None, "float"))
    calls = np.random.default_rng(0).integers(-9000, 9000, (6, 1, 480), np.int16)
    taken = [[x[0] for x in each.joined.pulses(each.network, zip(calls))] for each in (plain, floats)]
    type = plain.network.inputs[0].type
    np.testing.assert_allclose((np.array(taken[0], int) - type.zero_point) * type.scale, taken[1], 1e-6)
    assert (floats.decision, floats.reference.inputs[0].type) == (
        plain.decision,
        plain.reference.inputs[0].type,
    )


@pytest.fixture
def three_scores(tmp_path):
    return network_file(tmp_path, "(float[1, 3] x) => (float[1, 3] y) { y = Sigmoid(x) }")


@pytest.mark.parametrize(
    ("threshold", "wanted"),
    [
        (0.9, (NEVER, 0.9, 0.9)),
        ("no=0.8", (NEVER, NEVER, 0.8)),
        ({"_Silence_": 0.5, 1: 0.7}, (0.5, 0.7, NEVER)),
        ("0.1; OFF; 30%", (0.1, NEVER, 0.3)),
        (["off", 0.2, 0.3], (NEVER, 0.2, 0.3)),
    ],
)
def test_thresholds_are_read_as_people_give_them(three_scores, threshold, wanted):
    assert chained(three_scores, threshold=threshold, labels="_Silence_,yes,no").decision.thresholds == wanted


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"threshold": "high"}, "--threshold cannot be"),
        ({"threshold": "0,9"}, "2 thresholds"),
        ({"threshold": "yes=0.9"}, "not a class"),
        ({"threshold": "off"}, "Every threshold is off"),
        ({"smoothing": 3}, "needs a threshold"),
        ({"threshold": 0.5, "refractory": "700"}, "--refractory cannot be"),
        ({"threshold": 0.5, "refractory": "1s"}, "is a time, but the calls are not"),
        ({"threshold": 0.5, "smoothing": 5000}, "the limit is 1,024"),
        ({"threshold": 0.5, "decision": "none"}, "turns detection off"),
        ({"decision": "missing.json"}, "missing.json"),
        ({"frontend_hop": 3}, "--frontend-hop has no effect without --frontend"),
        ({"frontend": "mlperf-kws", "std": 2}, "takes raw samples"),
        ({"frontend": "mlperf-kws"}, "does not fit the model"),
    ],
)
def test_a_rule_that_cannot_apply_is_refused(three_scores, keywords, words):
    with pytest.raises(InputError, match=words):
        assert chained(three_scores, **keywords).reference


def test_an_anomaly_score_is_the_mean_squared_error_and_can_be_thresholded(three_scores):
    model = chained(three_scores, anomaly_score=True, threshold=1)
    for values, detection in (([0.5, 0.6, 0.7], -1), ([3, -2, 0], 0)):
        x = np.array([values], np.float32)
        rebuilt, score, found = ops.execute(model.reference, [x])
        assert (score.item(), found.item()) == (pytest.approx(np.mean((x - rebuilt) ** 2)), detection)
