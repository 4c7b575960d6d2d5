import numpy as np
import pytest

import tinykiln
from tinykiln import ops
from tinykiln.errors import InputError
from tinykiln.formats import tflite
from tinykiln.graph import ElementType, Graph, TensorType
from tinykiln.metrics import find_classifier


def model(heads, width=6):
    graph = Graph()
    graph.outputs = heads(graph, graph.add_input(TensorType(ElementType.FLOAT32, (1, width)), "x"))
    return graph


def dense(x, size, name=None):
    graph, rng = x.node.graph, np.random.default_rng(size)
    weights = graph.add_constant(rng.standard_normal((size, x.shape[-1]), np.float32) / 4)
    return graph.add(
        ops.FullyConnected(), x, weights, graph.add_constant(np.zeros(size, np.float32)), name=name
    )


def one(graph):
    return graph.add_constant(np.ones((1, 1), np.float32))


def residual(graph, x):
    return graph.add(ops.Sub(), dense(dense(x, 2), 6), x)


LONE_SCORES = {
    "logit": (lambda g, x: dense(x, 1), 0),
    "tanh": (lambda g, x: g.add(ops.Tanh(), dense(x, 1)), 0),
    "mean of logits": (lambda g, x: g.add(ops.Mean((1,)), dense(x, 3)), 0),
    "sigmoid": (lambda g, x: g.add(ops.Logistic(), dense(x, 1)), 0.5),
    "spelled sigmoid": (
        lambda g, x: g.add(ops.Div(), one(g), g.add(ops.Add(), g.add(ops.Exp(), dense(x, 1)), one(g))),
        0.5,
    ),
    "one of a softmax": (
        lambda g, x: g.add(ops.Slice((range(1), range(1, 2))), g.add(ops.Softmax(), dense(x, 2))),
        0.5,
    ),
}
NO_CLASSES = {
    "autoencoder": lambda g, x: dense(dense(x, 2), 6),
    "decoder": lambda g, x: dense(dense(x, 2), 20),
    "squared error": lambda g, x: g.add(ops.Mean((1,)), g.add(ops.Mul(), *[residual(g, x)] * 2)),
    "absolute error": lambda g, x: g.add(ops.Sum((1,)), g.add(ops.Abs(), residual(g, x))),
    "map": lambda g, x: g.add(ops.Reshape((1, 2, 2)), dense(x, 4)),
}


@pytest.mark.parametrize("kind", LONE_SCORES)
def test_a_lone_score_is_cut_in_the_middle_of_its_range(kind):
    head, threshold = LONE_SCORES[kind]
    found = find_classifier(model(lambda g, x: [head(g, x)]), 2)
    assert [found.predict([np.float32([threshold + step])]) for step in (-0.01, 0.01)] == [0, 1]


@pytest.mark.parametrize("kind", NO_CLASSES)
def test_labels_do_not_make_a_classifier(kind):
    assert find_classifier(model(lambda g, x: [NO_CLASSES[kind](g, x)]), 2) is None


def test_the_output_is_found_or_chosen():
    graph = model(lambda g, x: [dense(x, 4, "box"), dense(x, 3, "kind")])
    assert find_classifier(graph, 3).name == "kind"
    assert find_classifier(graph, 3, "box").output == find_classifier(graph, 3, "0").output == 0
    with pytest.raises(InputError, match="0 'box'"):
        find_classifier(graph, 3, "class")
    graph = model(lambda g, x: [dense(x, 3, "a"), g.add(ops.Softmax(), dense(x, 3), name="b")])
    assert find_classifier(graph, 3).name == "b"


def test_a_class_number_is_taken_as_it_is():
    found = find_classifier(model(lambda g, x: [g.add(ops.ArgMax(1), dense(x, 5))]))
    assert (found.classes, found.predict([np.int64([3])])) == (5, 3)


@pytest.mark.slow
def test_a_label_that_the_model_looks_up_is_matched_by_value(tmp_path):
    def heads(g, x):
        scores = g.add(ops.Softmax(), dense(x, 3))
        index = g.add(ops.Reshape((1,)), g.add(ops.ArgMax(1), scores))
        return [scores, g.add(ops.Gather(), g.add_constant(np.int32([7, -1, 3])), index)]

    path, data = saved(tmp_path, model(heads), lambda outputs: outputs[1].item())
    assert tinykiln.deploy(path, data=data, samples=20).accuracy == 1


def saved(folder, graph, label):
    x = np.random.default_rng(0).standard_normal((60, 1, 6), np.float32)
    np.savez(folder / "data.npz", x=x, y=[label(ops.execute(graph, [each])) for each in x])
    (folder / "model.tflite").write_bytes(tflite.serialize(graph))
    return folder / "model.tflite", folder / "data.npz"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["logit", "tanh", "sigmoid"])
def test_every_command_gives_the_same_accuracy(kind, tmp_path):
    head, threshold = LONE_SCORES[kind]
    graph = model(lambda g, x: [dense(x, 4, "box"), head(g, x)])
    path, data = saved(tmp_path, graph, lambda outputs: int(outputs[1].item() > threshold))
    assert tinykiln.deploy(path, data=data).accuracy == 1
    result = tinykiln.deploy(path, data=data, calibration=data)
    assert result.quantization.float_accuracy == 1
    assert result.accuracy == result.quantization.accuracy > 0.9
    assert result.accuracy_output == result.quantization.accuracy_output != "box"


@pytest.mark.slow
def test_an_anomaly_score_has_no_accuracy(tmp_path):
    graph = model(lambda g, x: [NO_CLASSES["squared error"](g, x)])
    path, data = saved(tmp_path, graph, lambda outputs: int(outputs[0].item() > 1))
    result = tinykiln.deploy(path, data=data, samples=12, min_accuracy=1)
    assert (result.passed, result.accuracy, result.metrics["auc"]) == (True, None, 1)


@pytest.mark.slow
def test_labels_that_suit_no_task_are_noted(tmp_path):
    graph = model(lambda g, x: [NO_CLASSES["map"](g, x)])
    path, data = saved(tmp_path, graph, lambda outputs: int(outputs[0].max() > 1))
    result = tinykiln.deploy(path, data=data, samples=4)
    assert (result.passed, result.accuracy, result.metrics) == (True, None, {})
    assert "no output looks like class scores" in result.note
    with pytest.raises(InputError, match="a model with classes"):
        tinykiln.deploy(path, data=data, min_accuracy=0.5)
