"""Runs TFLite or ONNX files on a runtime's plainest kernels, as a child process; see runtime.py.

It imports nothing of tinykiln, so that the Python of another environment can run it.
A message, either way, is a line of JSON with a word and each array's type and shape, then their bytes.
"""

import json
import math
import os
import sys
from collections.abc import Sequence
from importlib import import_module, metadata, util
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

TFLITE_RUNTIME = "tflite-runtime"
LITERT = "LiteRT"
TFLM = "TensorFlow Lite Micro"
ONNX_RUNTIME = "ONNX Runtime"
ONNX_REFERENCE = "ONNX's reference evaluator"
_LEAST_TFLM_ARENA = 1 << 25
_MOST_LETTERS = 4000


def send(stream: IO[bytes], word: str, arrays: Sequence[NDArray[Any]] = ()) -> None:
    arrays = [np.asarray(array) for array in arrays]
    if any(array.dtype.hasobject for array in arrays):
        raise ValueError("a tensor does not hold numbers")
    head = json.dumps([word, [(array.dtype.str, array.shape) for array in arrays]])
    stream.write(b"".join([head.encode(), b"\n", *(array.tobytes() for array in arrays)]))
    stream.flush()


def receive(stream: IO[bytes]) -> tuple[str, list[NDArray[Any]]]:
    try:
        word, types = json.loads(stream.readline())
    except ValueError:
        raise EOFError from None
    arrays = []
    for dtype, shape in types:
        size = np.dtype(dtype).itemsize * math.prod(shape)
        if len(data := stream.read(size)) < size:
            raise EOFError
        arrays.append(np.frombuffer(data, dtype).reshape(shape).copy())
    return word, arrays


def _runtime() -> tuple[str, Any]:
    # Beside numpy 2, tflite-runtime imports but cannot run.
    if LITERT not in sys.argv and util.find_spec("tflite_runtime") and np.__version__.startswith("1."):
        return f"{TFLITE_RUNTIME} {metadata.version('tflite-runtime')}", import_module(
            "tflite_runtime.interpreter"
        )
    return f"{LITERT} {metadata.version('ai-edge-litert')}", import_module("ai_edge_litert.interpreter")


def _load(runtime: Any, model: NDArray[Any], *shapes: NDArray[Any]) -> Any:
    interpreter = runtime.Interpreter(
        model_content=model.tobytes(),
        experimental_op_resolver_type=runtime.OpResolverType.BUILTIN_REF,
    )
    for info, shape in zip(interpreter.get_input_details(), shapes, strict=False):
        if -1 in info["shape_signature"]:
            interpreter.resize_tensor_input(info["index"], shape.tolist())
    interpreter.allocate_tensors()
    return interpreter


def _edges(details: list[dict[str, Any]]) -> NDArray[Any]:
    rows = [
        (info["index"], np.dtype(info["dtype"]).name, info["shape"].tolist(), *info["quantization"])
        for info in details
    ]
    return np.array(json.dumps(rows))


class _Tflite:
    def __init__(self) -> None:
        self.name, self._runtime = _runtime()

    def load(self, *arrays: NDArray[Any]) -> list[NDArray[Any]]:
        self._interpreter = _load(self._runtime, *arrays)
        self._inputs = self._interpreter.get_input_details()
        return [_edges(self._inputs), _edges(self._interpreter.get_output_details())]

    def run(self, wanted: NDArray[Any], *inputs: NDArray[Any]) -> list[NDArray[Any]]:
        for details, value in zip(self._inputs, inputs, strict=True):
            self._interpreter.set_tensor(details["index"], value)
        self._interpreter.invoke()
        results = map(self._interpreter.get_tensor, wanted.tolist())
        return [np.stack([x.real, x.imag], axis=-1) if x.dtype.kind == "c" else x for x in results]


class _Tflm:
    """It knows no tensor's index, so inputs and outputs go by position, here and in `run`."""

    def __init__(self) -> None:
        self._runtime = import_module("tflite_micro.python.tflite_micro.runtime")
        self._schema = import_module("ai_edge_litert.schema_py_generated")
        self.name = f"{TFLM} {metadata.version('tflite-micro')}"

    def load(self, model: NDArray[Any], *shapes: NDArray[Any]) -> list[NDArray[Any]]:
        data = model.tobytes()
        main = self._schema.Model.GetRootAs(data).Subgraphs(0)
        # Every tensor may be an output, and then none shares its place.
        sizes = (np.prod(main.Tensors(n).ShapeAsNumpy(), dtype=np.int64) for n in range(main.TensorsLength()))
        arena = _LEAST_TFLM_ARENA + 4 * (model.size + int(sum(sizes)))
        self._interpreter = self._runtime.Interpreter.from_bytes(data, arena_size=arena)
        return [
            _edges([self._edge(n, self._interpreter.get_input_details) for n in range(main.InputsLength())]),
            _edges(
                [self._edge(n, self._interpreter.get_output_details) for n in range(main.OutputsLength())]
            ),
        ]

    @staticmethod
    def _edge(position: int, details_of: Any) -> dict[str, Any]:
        details = details_of(position)
        scales, zero_points = (details["quantization_parameters"][key] for key in ("scales", "zero_points"))
        pair = (float(scales[0]), int(zero_points[0])) if len(scales) == 1 else (0, 0)
        return {**details, "index": position, "quantization": pair}

    def run(self, wanted: NDArray[Any], *inputs: NDArray[Any]) -> list[NDArray[Any]]:
        for position, value in enumerate(inputs):
            self._interpreter.set_input(value, position)
        self._interpreter.invoke()
        return [self._interpreter.get_output(position) for position in wanted.tolist()]


class _OnnxRuntime:
    """Unoptimised, a QDQ layer is computed in float, just as the file defines it."""

    def __init__(self) -> None:
        self._runtime = import_module("onnxruntime")
        self.name = f"{ONNX_RUNTIME} {self._runtime.__version__}"

    def load(self, model: NDArray[Any]) -> list[NDArray[Any]]:
        options = self._runtime.SessionOptions()
        options.graph_optimization_level = self._runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        self._session = self._runtime.InferenceSession(model.tobytes(), options, ["CPUExecutionProvider"])
        inputs = self._session.get_inputs()
        self._inputs = [info.name for info in inputs]
        return self._described([info.type.removeprefix("tensor(").rstrip(")") for info in inputs])

    @staticmethod
    def _described(types: Sequence[str]) -> list[NDArray[Any]]:
        """Only the types of the inputs are of use."""
        rows = [(index, "float32" if type == "float" else type, (), 0, 0) for index, type in enumerate(types)]
        return [np.array(json.dumps(rows)), _edges([])]

    def run(self, wanted: NDArray[Any], *inputs: NDArray[Any]) -> list[NDArray[Any]]:
        results = self._session.run(None, dict(zip(self._inputs, inputs, strict=True)))
        return [np.asarray(results[index]) for index in wanted.tolist()]


class _OnnxReference(_OnnxRuntime):
    """The standard's own evaluator, in Python: slow, but it has every operator of every opset."""

    def __init__(self) -> None:
        self._onnx = import_module("onnx")
        self.name = f"{ONNX_REFERENCE} {self._onnx.__version__}"

    def load(self, model: NDArray[Any]) -> list[NDArray[Any]]:
        parsed = self._onnx.load_model_from_string(model.tobytes())
        self._session = import_module("onnx.reference").ReferenceEvaluator(parsed)
        constants = {each.name for each in parsed.graph.initializer}
        inputs = [info for info in parsed.graph.input if info.name not in constants]
        self._inputs = [info.name for info in inputs]
        name_of = self._onnx.TensorProto.DataType.Name
        return self._described([name_of(info.type.tensor_type.elem_type).lower() for info in inputs])


_OTHERS = {TFLM: _Tflm, ONNX_RUNTIME: _OnnxRuntime, ONNX_REFERENCE: _OnnxReference}


class _Server:
    def __init__(self, runtime: Any) -> None:
        self._runtime, self.run = runtime, runtime.run

    def load(self, *arrays: NDArray[Any]) -> Any:
        self._loaded = arrays
        return self._runtime.load(*arrays)

    def run_each(self, wanted: NDArray[Any], resets: NDArray[Any], *stacks: NDArray[Any]) -> Any:
        """The inputs and the results have a first axis of samples, and `resets` a flag for each sample."""
        results = []
        for at, is_reset in enumerate(resets):
            if is_reset:  # no other reset reaches all state
                self._runtime.load(*self._loaded)
            results.append(self.run(wanted, *(stack[at, ...] for stack in stacks)))
        return [np.stack(values) for values in zip(*results, strict=True)]


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Native code prints too.
    runtime: Any = next((kind for name, kind in _OTHERS.items() if name in sys.argv), _Tflite)()
    server = _Server(runtime)
    send(replies, runtime.name)
    while True:
        command, arrays = receive(sys.stdin.buffer)
        try:
            send(replies, "", getattr(server, command)(*arrays))
        except Exception as error:  # The runtimes' errors have no narrower base.
            send(replies, str(error)[:_MOST_LETTERS] or type(error).__name__)


if __name__ == "__main__":
    main()
