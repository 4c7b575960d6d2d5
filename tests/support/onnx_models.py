"""Small ONNX models, and ONNX Runtime's word on them."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from support import needs
from tinykiln import ops
from tinykiln.formats.onnx import parse
from tinykiln.formats.onnx.layer import FILL, ZERO_FILLED

EXPORTED = needs.CHECKOUT / "tests" / "models"


def model(text, opset=19, **constants):
    """From a nameless graph in ONNX's text format. A tuple stands for seeded weights of that shape."""
    made = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "own": 1]> graph {text}')
    rng = np.random.default_rng(0)
    for name, value in constants.items():
        array = rng.standard_normal(value, np.float32) if isinstance(value, tuple) else np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        made.graph.initializer.append(numpy_helper.from_array(array, name))
    return made


def saved(made, folder):
    onnx.save(made, folder / "model.onnx")
    return folder / "model.onnx"


def session(made):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(made.SerializeToString(), options)


def assert_like_runtime(made, sample, graph=None, what=""):
    """Gives the runtime's results. Where a loop ended early, the graph must have zeros after its steps."""
    runtime, graph = session(made), graph or parse(made)
    expected = runtime.run(
        None, {x.name: value for x, value in zip(runtime.get_inputs(), sample, strict=True)}
    )
    for tensor, got, wanted in zip(graph.outputs, ops.execute(graph, sample), expected, strict=True):
        if ZERO_FILLED in tensor.annotations:
            assert (got[len(wanted) :] == tensor.annotations.get(FILL, 0)).all()
            got = got[: len(wanted)].reshape(wanted.shape)
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, err_msg=what, strict=True)
    return expected


def float_layers(graph):
    """Those that compute with floats."""
    exempt = ops.Dequantize | ops.Movement
    return [n for n in graph.layers if n.output.element_type == "float32" and not isinstance(n.op, exempt)]
