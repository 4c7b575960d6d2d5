"""The header's helpers, built for this computer, give the values that the host gives."""

import subprocess

import numpy as np
import pytest

from support import needs
from support.options import sample_options
from support.sample_models import edges, load
from tinykiln.cores import find_core
from tinykiln.formats.samples.values import normalizations
from tinykiln.graph import ElementType, FeatureLayout, Quantization
from tinykiln.targets.export.header import write_header
from tinykiln.targets.io import with_edge_layouts
from tinykiln.targets.library import IoTensor, Library

LABELS = ['say "hi"\\', "*/ ??/\n7", "größe 猫", "%s"]
NORMALISED = {"mean": [0.485, -3, 120], "std": [0.229, 7, 58.4]}
PROGRAM = """
#include <stdio.h>
#include "model.h"
int main(void) {
    static float raw[MODEL_INPUT0_ELEMENTS];
    static int64_t arena[MODEL_INPUT0_SIZE];
    if (fread(raw, sizeof raw, 1, stdin) != 1) return 1;
    model_set_input0(arena, raw);
    fwrite(arena, MODEL_INPUT0_SIZE, 1, stdout);
    for (int i = -1; i <= MODEL_LABEL_COUNT; i++) printf("%s|", model_label(i));
    return 0;
}
"""


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("type", "quantization", "keywords", "channels_first", "layout", "language"),
    [
        ("int8", (0.5, 3), {}, False, None, "c"),
        ("int8", (0.0187, -14), NORMALISED, False, "nhcwb16", "c++"),
        ("int8", (1 / 255, -128), {"std": 255}, False, "bchw", "c"),
        ("uint8", (0.031, 128), NORMALISED, True, "bhwc", "c"),
        ("int16", (1e-4, 0), NORMALISED, True, None, "c"),
        ("float32", None, NORMALISED, False, None, "c"),
        ("int32", None, {}, False, None, "c"),
        ("int64", None, {}, False, None, "c"),
        ("bool", None, {}, False, None, "c"),
    ],
)
def test_the_helpers_match_the_host(tmp_path, type, quantization, keywords, channels_first, layout, language):
    shape = (1, 3, 40, 50) if channels_first else (1, 40, 50, 3)
    quantization = quantization and Quantization.per_tensor(*quantization)
    graph = edges(
        *shape, classes=4, channels_first=channels_first, type=ElementType(type), quantization=quantization
    )
    rng, (tensor,) = np.random.default_rng(0), graph.inputs
    # Values on and beside the halfway points, where a wrong rounding shows.
    halves = rng.integers(-300, 300, (1, 40, 50, 3)) / 2 * (tensor.type.scale if quantization else 1)
    raw = (halves * keywords.get("std", 1) + keywords.get("mean", 0)).astype(np.float32)
    raw = np.nextafter(raw, raw + rng.integers(-1, 2, raw.shape).astype(np.float32))
    raw = np.ascontiguousarray(np.moveaxis(raw, -1, 1) if channels_first else raw)
    raw.flat[:3] = 1e30, -1e30, 0
    np.save(tmp_path / "raw.npy", raw)
    expected, plain = load(tmp_path / "raw.npy", graph, **keywords).inputs[0][0], FeatureLayout.ordered(shape)

    graph.outputs, scores = graph.inputs, graph.outputs
    stored_type = with_edge_layouts(graph, layout, None).inputs[0].type
    graph.outputs = scores
    stored = plain.convert(expected, stored_type.layout or plain).tobytes()
    ports = (IoTensor("in", stored_type, 0, len(stored)),)
    library = Library("model", find_core("cortex-m4"), None, "", b"", ports, (), (), len(stored), 0, 0, 0)
    options = sample_options(keywords | {"labels": LABELS})
    header = write_header(library, options.labels, normalizations(graph, options))
    (tmp_path / "model.h").write_text(header, encoding="ascii")
    (tmp_path / "main.c").write_text(PROGRAM)
    flags = "-O2 -Wall -Wextra -Werror -pedantic -Wconversion -Wdouble-promotion -Wshadow -trigraphs"
    compiler = needs.program("cc" if language == "c" else "c++")
    subprocess.run(
        [compiler, *flags.split(), "-x", language, "main.c", "-o", "main"], cwd=tmp_path, check=True
    )
    done = subprocess.run([tmp_path / "main"], input=raw.tobytes(), capture_output=True, check=True)
    assert done.stdout == stored + "|".join(["", *LABELS, "", ""]).encode()
