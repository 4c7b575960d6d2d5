"""The ONNX operators that are read. layer.py says what their functions look like."""

from tinykiln.formats.onnx.arithmetic import ARITHMETIC
from tinykiln.formats.onnx.classical import CLASSICAL
from tinykiln.formats.onnx.control import read_if, read_scan
from tinykiln.formats.onnx.einsum import einsum
from tinykiln.formats.onnx.fourier import FOURIER
from tinykiln.formats.onnx.layer import Reader
from tinykiln.formats.onnx.linear import LINEAR
from tinykiln.formats.onnx.loops import read_loop
from tinykiln.formats.onnx.movement import MOVEMENT
from tinykiln.formats.onnx.pools import POOLS
from tinykiln.formats.onnx.qoperators import QOPERATORS
from tinykiln.formats.onnx.quantizers import QUANTIZERS
from tinykiln.formats.onnx.ranking import RANKING
from tinykiln.formats.onnx.recurrent import RECURRENT
from tinykiln.formats.onnx.reductions import REDUCTIONS
from tinykiln.formats.onnx.resize import resize, upsample
from tinykiln.formats.onnx.scatter import scatter_nd
from tinykiln.formats.onnx.sequences import SEQUENCES
from tinykiln.formats.onnx.trees import TREES
from tinykiln.formats.refusals import UNKNOWN_REMEDY
from tinykiln.ops.rules import require_supported

CONTROL: dict[str, Reader] = {"If": read_if, "Loop": read_loop, "Scan": read_scan}
OPERATORS: dict[str, Reader] = {
    **ARITHMETIC,
    **CLASSICAL,
    **CONTROL,
    **FOURIER,
    **LINEAR,
    **MOVEMENT,
    **POOLS,
    **QUANTIZERS,
    **RANKING,
    **RECURRENT,
    **REDUCTIONS,
    **SEQUENCES,
    **TREES,
    "Einsum": einsum,
    "Resize": resize,
    "ScatterND": scatter_nd,
    "Upsample": upsample,
}
BY_DEFINITION = ("Attention", "MeanVarianceNormalization", "RotaryEmbedding")
"""Read as the simpler nodes by which the standard defines them."""
SUPPORTED = tuple(sorted({*OPERATORS, *BY_DEFINITION, *QOPERATORS} - {"Dropout", *SEQUENCES}, key=str.lower))
"""Those that are read in every form. Dropout is random in training mode, and a list may be ragged."""
KEEP_QUANTIZATION = {
    *CONTROL,
    *MOVEMENT,
    *QUANTIZERS,
    "ArgMax",
    "ArgMin",
    "Cast",
    "GatherElements",
    "MaxPool",
    "Resize",
    "TopK",
    "Upsample",
}
"""These may be given a tensor that has a scale. Any other sees its stored integers as plain ones."""
NEVER_FOLDED = {*QUANTIZERS, *SEQUENCES, "Dropout"}

_REMEDIES = dict.fromkeys(
    ("ConvInteger", "DynamicQuantizeLinear", "MatMulInteger", "com.microsoft:DynamicQuantizeLSTM"),
    "The model is quantized dynamically. Give its float version, or quantize that with quantize_static.",
) | dict.fromkeys(
    ("ai.onnx.ml:SVMClassifier", "ai.onnx.ml:SVMRegressor"),
    "For a linear kernel, train LinearSVC or LinearSVR. For any other, train a small MLP or trees.",
)


def require_known(operator: str) -> None:
    remedy = _REMEDIES.get(operator, UNKNOWN_REMEDY)
    require_supported(operator in (*OPERATORS, *BY_DEFINITION), "the operator is not supported", remedy)
