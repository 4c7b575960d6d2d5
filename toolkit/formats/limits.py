"""The largest files and models that are read, as docs/limits.md lists them."""

from tinykiln.errors import InputError

MODEL_BYTES = 256 * 2**20
MODEL_FIELDS = 2**22
"""Of an ONNX file, which takes about 100 bytes of memory for each."""
DESCRIPTION_ENTRIES = 2**24
"""In a TFLite file's names, shapes, scales and operand lists, at each use. Many tables can share one."""
LAYERS = 20_000
NODES = 10 * LAYERS
"""That an import makes. Some layers are read as several, and a branch may be read twice."""
OPERANDS = 20_000
TENSORS = 100_000
TENSOR_AXES = 8
TENSOR_ELEMENTS = 2**26
COMPUTED_BYTES = 2**30
"""The executor holds every tensor of a run."""
PLANNED_TENSOR_BYTES = 8 * 2**20
PLANNED_BYTES = 128 * 2**20
"""Of the graph that is compiled. The plan's proof takes about 80 bytes for each byte of a layer's result."""
CONSTANT_BYTES = 512 * 2**20
"""Those that are widened or worked out at import count too."""
WORK = 2**35
FOLDING_WORK = 2**30
LOOP_STEPS = 100_000
"""For a loop whose steps do not follow from a tensor's size."""
NESTING = 8
"""Of loops and branches."""
SPELLED_OUT_TAPS = 200
"""Of a window that has no operator of its own, and so takes a layer for each tap."""
SPELLED_OUT_STRIDE = 4_096
"""Of a transposed convolution, which takes a layer for each step of it."""
SPELLED_OUT_UPDATES = 2_000
KEPT_BOXES = 20_000
"""That one layer of non-maximum suppression may select."""

SAMPLE_BYTES = 2 * 2**30
"""For one sample file, unpacked."""
SAMPLE_ARRAYS = 1_000
SAMPLE_FILES = 500_000
LABEL_BYTES = 2**17
EVENT_LABEL_BYTES = 64 * 2**20
BOX_LABEL_BYTES = 512 * 2**20
YOLO_BYTES = 2**20
"""For one picture."""
AUDIO_SECONDS = 7 * 24 * 3600
IMAGE_PIXELS = 2**26
IMAGE_BYTES = 8 * IMAGE_PIXELS
LINE_CHARACTERS = 2**23
VELA_BYTES = 2**20
MANIFEST_BYTES = 64 * 2**20


def enforce(count: int, limit: int, what: str, remedy: str = "Use a smaller model.") -> None:
    if count > limit:
        raise InputError(f"{count:,} {what} are more than the limit of {limit:,}", remedy)
