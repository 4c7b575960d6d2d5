"""Writes this folder's model and pictures: python examples/blocks/make_blocks.py

The weights are set by rule, and not trained. The model marks each pixel in which one colour leads, and then
measures how far that run of pixels reaches from the middle of each cell.
"""

from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from PIL import Image

HERE = Path(__file__).parent
FRAME_WIDTH, FRAME_HEIGHT = 160, 120
WIDTH, HEIGHT, CELL, REACH = 64, 48, 4, 20
PADS = REACH - CELL // 2
GRAPH = f"""<ir_version: 9, opset_import: ["": 19]>
blocks (float[1, 3, {HEIGHT}, {WIDTH}] picture) => (float[1, 7, {WIDTH * HEIGHT // CELL**2}] found) {{
    lead = Conv(picture, colours, least_lead)
    marked = Clip(lead, zero, one)
    across = Conv<strides=[{CELL}, {CELL}], pads=[0, {PADS}, 0, {PADS}]>(marked, rows)
    down = Conv<strides=[{CELL}, {CELL}], pads=[{PADS}, 0, {PADS}, 0]>(marked, columns)
    measures = Add(across, down)
    boxes = Add(measures, grid)
    logits = Conv<strides=[{CELL}, {CELL}]>(marked, cells, least_cover)
    scores = Sigmoid(logits)
    joined = Concat<axis=1>(boxes, scores)
    found = Reshape(joined, shape)
}}"""


def model() -> onnx.ModelProto:
    """Its output is laid out as YOLOv8's: a centre, a size and three scores for each cell."""
    rows, columns = np.zeros((4, 3, CELL, 2 * REACH)), np.zeros((4, 3, 2 * REACH, CELL))
    sides = np.repeat([-0.5, 0.5], REACH)
    rows[0], rows[2], columns[1], columns[3] = sides, 1, sides[:, None], 1
    middles = (np.indices((HEIGHT // CELL, WIDTH // CELL))[::-1] + 0.5) * CELL
    weights = {
        "colours": (3 * np.eye(3) - 1)[..., None, None] * 1.2,
        "least_lead": np.full(3, -0.1),
        "zero": np.array(0),
        "one": np.array(1),
        "rows": rows / CELL,
        "columns": columns / CELL,
        "grid": np.concatenate([middles, np.zeros_like(middles)])[None],
        "cells": np.eye(3)[..., None, None] * np.full((CELL, CELL), 60 / CELL**2),
        "least_cover": np.full(3, -56),
    }
    made = onnx.parser.parse_model(GRAPH)
    for name, value in weights.items():
        made.graph.initializer.append(onnx.numpy_helper.from_array(value.astype(np.float32), name))
    made.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1, 7, -1], np.int64), "shape"))
    return made


def scene(rng: np.random.Generator) -> tuple[NDArray[np.uint8], str]:
    """Two blocks in opposite quarters of a grey table, and their labels as YOLO has them."""
    size, labels = np.array([FRAME_WIDTH, FRAME_HEIGHT]), ""
    picture = np.full((FRAME_HEIGHT, FRAME_WIDTH, 3), rng.integers(60, 200), np.uint8)
    for quarter in enumerate(rng.permutation(2)):
        colour, extent = rng.integers(3), rng.integers(24, 48, 2)
        x, y = corner = np.array(quarter) * size // 2 + rng.integers(4, size // 2 - extent - 4)
        picture[y : y + extent[1], x : x + extent[0]] = rng.integers(60, 80, 3) + 135 * np.eye(3)[colour]
        shares = (*(corner + extent / 2) / size, *extent / size)
        labels += f"{colour} {' '.join(f'{share:.5f}' for share in shares)}\n"
    return picture, labels


def main() -> None:
    rng = np.random.default_rng(0)
    onnx.save(model(), HERE / "blocks.onnx")
    np.savez_compressed(HERE / "calibration.npz", x=[scene(rng)[0] for _ in range(24)])
    (HERE / "pictures").mkdir(exist_ok=True)
    for number in range(4):
        picture, labels = scene(rng)
        Image.fromarray(picture).save(HERE / "pictures" / f"{number}.png")
        (HERE / "pictures" / f"{number}.txt").write_text(labels)
    red, green, blue = np.moveaxis(picture.astype("<u2"), -1, 0)
    (HERE / "frame.rgb565").write_bytes((red >> 3 << 11 | green >> 2 << 5 | blue >> 3).tobytes())


if __name__ == "__main__":
    main()
