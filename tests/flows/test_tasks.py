"""Each task's figures, against scikit-learn and SciPy, and as gates."""

import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from scipy import stats
from sklearn import metrics

import tinykiln
from support import needs
from tinykiln import ops
from tinykiln.cli import main
from tinykiln.errors import InputError
from tinykiln.flows.dataset import load_dataset
from tinykiln.flows.model import load_model_file
from tinykiln.flows.options import Options
from tinykiln.flows.tasks.anomaly import Anomaly
from tinykiln.flows.tasks.classify import Classify
from tinykiln.flows.tasks.events import Events
from tinykiln.flows.tasks.listening import ANY_CLASS, Listening, Recording
from tinykiln.flows.tasks.regress import Regress
from tinykiln.flows.tasks.task import Spans
from tinykiln.formats import tflite
from tinykiln.frontends.decision import Decision
from tinykiln.graph import ElementType, Graph, TensorType
from tinykiln.metrics import Top1
from tinykiln.metrics.statistics import binomial_bound, poisson_bound

SEEDS = pytest.mark.parametrize("seed", range(10))


def scored(task, inputs, outputs, rng):
    """In blocks of any length."""
    tally, cuts = task.tally(), np.unique(rng.integers(1, len(outputs), 9))
    for given, got in zip(np.split(inputs, cuts), np.split(outputs, cuts), strict=True):
        tally.add([given], [got])
    return tally.scorecard()


@pytest.mark.parametrize(("count", "trials"), [(0, 1), (0, 3), (1, 40), (7, 8), (500, 20_000)])
def test_bounds_are_scipys(count, trials):
    assert poisson_bound(count) == pytest.approx(stats.chi2.ppf(0.95, 2 * count + 2) / 2)
    interval = stats.binomtest(count, trials, alternative="less").proportion_ci(0.95)
    assert binomial_bound(count, trials) == pytest.approx(interval.high)


@SEEDS
def test_a_classifiers_figures(seed):
    rng, classes = np.random.default_rng(seed), 2 + seed % 3
    labels = rng.integers(classes, size=200)
    scores = (rng.standard_normal((200, classes)) + np.eye(classes)[labels]).round(1)
    card, chosen = scored(Classify(Top1(0, "y", classes), labels), scores, scores, rng), scores.argmax(axis=1)
    wanted = {
        "accuracy": metrics.accuracy_score(labels, chosen),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, chosen),
        "min_recall": min(recalls := metrics.recall_score(labels, chosen, average=None)),
        **{f"recall.{at}": recall for at, recall in enumerate(recalls)},
    }
    if classes == 2:
        for name, most in (("auc", None), ("partial_auc", 0.1)):
            wanted[name] = metrics.roc_auc_score(labels, scores[:, 1] - scores[:, 0], max_fpr=most)
    assert card.figures == pytest.approx(wanted)
    np.testing.assert_array_equal(card.confusion, metrics.confusion_matrix(labels, chosen))


@SEEDS
def test_a_regressions_figures(seed):
    rng = np.random.default_rng(seed)
    targets = rng.standard_normal((90, 1 + seed % 3)) + np.arange(1 + seed % 3)
    got = targets + rng.standard_normal(targets.shape) / 3
    assert scored(Regress((0,), ("y",), targets), got, got, rng).figures == pytest.approx(
        {
            "mae": metrics.mean_absolute_error(targets, got),
            "rmse": metrics.root_mean_squared_error(targets.ravel(), got.ravel()),
            "max_error": metrics.max_error(targets.ravel(), got.ravel()),
            "r2": metrics.r2_score(targets, got, multioutput="variance_weighted"),
        }
    )


@SEEDS
def test_an_autoencoders_figures(seed):
    """Each recording has five calls, of which the first only warms up."""
    rng, truth = np.random.default_rng(seed), np.arange(60) % 3 == 0
    given = rng.integers(-9, 9, (300, 4)).astype(float)
    got = (
        given + rng.integers(-2, 3, given.shape) + (rng.random(given.shape) < 0.3) * truth.repeat(5)[:, None]
    )
    output = Graph().add_input(TensorType(ElementType.FLOAT32, (1, 4)), "y")
    task = Anomaly(0, output, Spans(np.arange(1, 300, 5), np.arange(5, 301, 5)), truth)
    figures = scored(task, given, got, rng).figures
    scores = ((got - given) ** 2).reshape(60, 5, 4)[:, 1:].mean(axis=(1, 2))
    false_rates, recalls, _ = metrics.roc_curve(truth, scores)
    assert figures.keys() == set(task.names)
    assert figures["auc"] == pytest.approx(metrics.roc_auc_score(truth, scores))
    assert figures["partial_auc"] == pytest.approx(metrics.roc_auc_score(truth, scores, max_fpr=0.1))
    gap = figures["true_positive_rate"] - figures["false_positive_rate"]
    assert gap == pytest.approx(max(recalls - false_rates))


def by_hand(rule, scores, recording, step):
    """The hits and the false accepts, one detection after another."""
    hit, false = set(), 0
    for call in rule.detections(scores)[0]:
        time = (call + 1 - recording.lead) * step
        near = [each for each in recording.events if each[0] < time <= each[1] + 1]
        hit.update([each for each in near if time <= each[1] + 0.5 and each not in hit][:1])
        false += not near
    return len(hit), false


@SEEDS
def test_events_are_counted_at_every_threshold(seed):
    rng, step, sweep = np.random.default_rng(seed), 1 / 16, (0.3, 0.5, 0.8)
    rule = Decision((0.6,), smoothing=1 + seed % 4, refractory=int(rng.integers(20)), settling=9)
    recordings = []
    for name in "abc":
        starts = np.sort(rng.uniform(0, 37, rng.integers(6))).tolist()
        recordings.append(Recording(name, 680, 16, 40, tuple((x, x + 0.7, ANY_CLASS) for x in starts)))
    own, scores = replace(rule, settling=0), rng.random((3, 680, 1)) ** 2
    setting = Listening((own, *map(own.at, sweep)), rule.settling, ("word",), step)
    card = scored(Events(setting, "y", tuple(recordings), sweep), *[scores.reshape(-1, 1)] * 2, rng)
    counts = [
        np.sum([by_hand(rule.at(at), *each, step) for each in zip(scores, recordings, strict=True)], axis=0)
        for at in (0.6, *sweep)
    ]
    moments, events = np.arange(0, 40, 1e-3), sum(len(each.events) for each in recordings)
    quiet = sum(
        np.all([(moments < a) | (moments > b + 1) for a, b, _ in [(-9, -9, 0), *each.events]], axis=0).sum()
        for each in recordings
    )
    hours = card.figures["negative_hours"]
    assert hours == pytest.approx(quiet / 3.6e6, rel=1e-3)
    assert [card.figures["hits"], card.figures["false_accepts"]] == counts[0].tolist()
    assert card.figures["false_accepts_per_hour"] == pytest.approx(counts[0][1] / hours)
    assert [(round(x.recall * events), round(x.false_alarms * hours)) for x in card.curve] == [
        tuple(each) for each in counts[1:]
    ]


def saved(path, width, layers):
    graph = Graph()
    graph.outputs = [layers(graph, graph.add_input(TensorType(ElementType.FLOAT32, (1, width)), "x"))]
    path.write_bytes(tflite.serialize(graph))
    return path


def dense(graph, x, weights, bias=0):
    weights = np.float32(weights)
    constants = map(graph.add_constant, (weights, np.full(len(weights), bias, np.float32)))
    return graph.add(ops.FullyConnected(), x, *constants)


@pytest.fixture
def loudness(tmp_path):
    """It hears any loud sound. Of the three events one is silent, and one sound is no event."""

    def layers(graph, x):
        return graph.add(ops.Logistic(), dense(graph, graph.add(ops.Abs(), x), np.full((1, 800), 0.04), -4))

    (folder := tmp_path / "audio").mkdir()
    for name, seconds, bursts in (("talk.wav", 10, (1, 4)), ("quiet.flac", 5, (3,))):
        time = np.arange(22_050 * seconds) / 22_050
        is_loud = np.any([(start < time) & (time < start + 0.3) for start in bursts], axis=0)
        soundfile.write(folder / name, 0.6 * np.sin(2000 * time) * is_loud, 22_050)
    (folder / "talk.txt").write_text("1\t1.3\tword\n4\t4.3\tword\n7\t7.3\tword\n")
    (folder / "quiet.txt").touch()
    return saved(tmp_path / "loud.tflite", 800, layers), folder


@pytest.mark.slow
def test_one_deploy_scores_recordings(loudness, tmp_path, capfd):
    model, folder = loudness
    words = f"deploy {model} --data {folder} --sample-rate 8k --hop 800 --board-samples 4 -o {tmp_path}/out"
    gates = ["--require", "hits>=2", "--require", "false_accepts_per_hour<=0.5", "--min-accuracy", "70%"]
    assert main([*words.split(), *gates, "--report", str(tmp_path / "r.html")]) == 1
    verdict, printed = json.loads((tmp_path / "out/verdict.json").read_text()), capfd.readouterr().out
    figures = verdict["metrics"]
    assert [figures[name] for name in ("events", "hits", "misses", "false_accepts")] == [3, 2, 1, 1]
    assert 3600 * figures["hours"] == pytest.approx(15)
    assert figures["false_accepts_per_hour"] == pytest.approx(3600 / (15 - 3 * 1.3))
    assert [each.split()[1:3] for each in verdict["failures"]] == [
        ["F1", "score"],
        ["metric", "false_accepts_per_hour"],
    ]
    assert verdict["core_share"] == pytest.approx(verdict["milliseconds"] / 100)
    assert all(each in printed for each in ("2 of 3", "quiet.flac: 1 false accept, at 3.10 s", "Real time"))
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert all(each in page for each in ("trade-off", "An event that was missed", "False accept at 3.10 s"))


def test_events_are_scored_before_and_after_quantizing(loudness):
    model, folder = loudness
    result = tinykiln.quantize_model(
        model, calibration=folder, data=folder, sample_rate=8000, hop=800, max_accuracy_drop=0
    )
    assert result.passed
    assert [(x["hits"], x["false_accepts"]) for x in (result.float_metrics, result.metrics)] == [(2, 1)] * 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"require": "auc>0.9"}, "'auc', which the task events does not give"),
        ({"require": "hits"}, "cannot be 'hits'"),
        ({"task": "dance"}, "--task cannot be 'dance'"),
        ({"task": "regress"}, "needs real values"),
        ({"labels": "none", "min_accuracy": 0.9}, "needs labels"),
    ],
)
def test_a_gate_that_cannot_be_checked_is_refused(loudness, options, words):
    with pytest.raises(InputError, match=words):
        tinykiln.deploy(loudness[0], data=loudness[1], sample_rate=8000, **options)


@pytest.mark.parametrize("suffix", [".npz", ".csv"])
def test_a_regression_is_scored_before_and_after_quantizing(tmp_path, suffix):
    x = np.random.default_rng(0).standard_normal((80, 3)).astype(np.float32)
    y, data = x @ [1, 2, 3] + np.resize([0.25, -0.25], 80), tmp_path / f"data{suffix}"
    if suffix == ".npz":
        np.savez(data, x=x, y=y)
    else:
        np.savetxt(data, np.column_stack([x, y]), delimiter=",", header="a,b,c,target", comments="")
    model = saved(tmp_path / "m.tflite", 3, lambda graph, x: dense(graph, x, [[1, 2, 3]]))
    result = tinykiln.quantize_model(model, calibration=data, data=data)
    assert result.float_metrics["mae"] == pytest.approx(0.25, rel=1e-4)
    assert result.metrics["rmse"] == pytest.approx(0.25, abs=0.01)
    assert result.metrics != result.float_metrics


@pytest.mark.slow
def test_a_wake_word_is_heard_three_times_and_never_falsely():
    result = tinykiln.deploy(
        needs.corpus() / "models" / "mww_okay_nabu_v2.tflite",
        frontend="microwakeword",
        data=needs.corpus() / "audio" / "okay_nabu",
        board="host",
        require=["hits==3", "misses==0", "false_accepts==0"],
    )
    assert result.failures == ()
    assert [each.false_alarms > 0 for each in result.scorecard.curve if each.threshold in (0.8, 0.9)] == [
        True,
        False,
    ]


def test_a_chain_is_scored_only_on_whole_windows_with_one_label():
    folder = needs.CHECKOUT / "examples" / "motion"
    options = Options.parse("deploy", {"stream": 2, "threshold": 0.7})
    model = load_model_file(folder / "motion.onnx", options)
    data = load_dataset(model, options, folder / "recording.csv")
    labels, window = data.samples.labels, model.timing.window
    whole = [at for at in range(window - 1, len(labels)) if len(set(labels[at - window + 1 : at + 1])) == 1]
    assert data.task(model).calls.tolist() == whole
    assert 0 < len(whole) < len(labels)


def test_the_silence_around_a_recording_is_neither_calibrated_on_nor_warned_of(loudness):
    for name in ("talk.wav", "quiet.flac"):
        sound, rate = soundfile.read(loudness[1] / name)
        soundfile.write(loudness[1] / name, 0.7 + sound / 9, rate)
    result = tinykiln.quantize_model(
        loudness[0], calibration=loudness[1], data=loudness[1], sample_rate=8000, hop=800
    )
    assert (result.calibration_samples, result.samples) == (150, 190)
    assert [each for each in result.warnings if "calibrated range" in each] == []
