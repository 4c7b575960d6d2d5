"""Writes docs/operators.md from the importers' tables and the suite's rows. `make docs` runs it."""

from collections import defaultdict
from pathlib import Path

import jinja2
from operators.rows import all_cases, model_file

from tinykiln.cores import find_core
from tinykiln.formats.onnx.operators import SUPPORTED
from tinykiln.formats.spectra import LONGEST_MATRIX
from tinykiln.formats.tflite import audio, complex_numbers, parse, signal_library
from tinykiln.ops.signal.fourier import LONGEST
from tinykiln.passes import simplify
from tinykiln.targets.backends.lookup import target_for
from tinykiln.targets.options import BuildOptions
from tinykiln.targets.plan.choice import FLASH_PRICES, Chooser
from tinykiln.targets.plan.ordering import order_layers
from tinykiln.targets.plan.relayout import lay_out

PAGE = Path(__file__).resolve().parents[2] / "docs" / "operators.md"
TEMPLATE = Path(__file__).with_name("operators.md.j2")


def kernels(name, case):
    """What the compiler chooses for a row on a Cortex-M4, without the sizes of tiles."""
    graph = parse(model_file({name: case}))
    if not graph.layers:
        return ["constant"]
    graph = simplify(graph)
    program = lay_out(
        graph, order_layers(graph), Chooser(target_for(BuildOptions(find_core("cortex-m4"))), FLASH_PRICES[0])
    )
    names = [" ".join(w for w in layer.fast.name.split() if not w[0].isdigit()) for layer in program.layers]
    return [name for name in names if not (case.has_state and name == "copy")] or ["view"]


def tflite_rows():
    """A line for each operator and authority."""
    types, chosen = defaultdict(dict), defaultdict(dict)
    for name, case in all_cases().items():
        types[case.operator, case.oracle][case.types] = None
        chosen[case.operator, case.oracle].update(dict.fromkeys(kernels(name, case)))
    keys = sorted(types, key=lambda key: (key[0], -len(types[key])))
    return [(operator, list(types[operator, by]), by, list(chosen[operator, by])) for operator, by in keys]


def page():
    template = jinja2.Template(
        TEMPLATE.read_text(encoding="utf-8"), trim_blocks=True, keep_trailing_newline=True
    )
    return template.render(
        tflite=tflite_rows(),
        onnx=SUPPORTED,
        complex=sorted(complex_numbers.CODECS),
        by_parts=sorted(complex_numbers.BY_PARTS),
        audio=audio.READERS,
        signal_library=signal_library.READERS,
        longest=LONGEST,
        longest_matrix=LONGEST_MATRIX,
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
