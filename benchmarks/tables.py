"""The figures as Markdown tables."""

import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.measure import CHIPS, Figures
from benchmarks.models import BASELINE, Case
from benchmarks.sweep import KINDS, SWEPT, Sample

Results = dict[Case, Figures]
DOCS = Path(__file__).parents[1] / "docs"


def write(name: str, table: str) -> None:
    """In place of the one that the manual marks with that name."""
    marked = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    (page,) = (page for page in DOCS.rglob("*.md") if marked.search(page.read_text("utf-8")))
    page.write_text(marked.sub(f"{table}\n", page.read_text("utf-8")), "utf-8")


def short_name(model: str) -> str:
    return model.removeprefix("mlperf_").removesuffix("_int8")


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def _by_model(rows: Iterable[Sequence[str]]) -> str:
    return _table(["", *map(short_name, BASELINE), "Geometric mean"], rows)


def baseline(model: str, figure: str, chip: str) -> int:
    return int(BASELINE[model]["cost"][chip] if figure == "cost" else BASELINE[model][figure])


def _theirs(label: str, figure: str, chip: str) -> list[str]:
    return [label, *(f"{baseline(model, figure, chip):,}" for model in BASELINE), ""]


def _ours(label: str, results: Results, figure: str, chip: str, variant: str = "default") -> list[str]:
    values = {model: getattr(results[Case(model, chip, variant)], figure) for model in BASELINE}
    ratios = {model: baseline(model, figure, chip) / value for model, value in values.items()}
    cells = (f"{values[model]:,} ({ratios[model]:.2f}x)" for model in BASELINE)
    return [label, *cells, f"**{statistics.geometric_mean(ratios.values()):.2f}x**"]


def speed(results: Results) -> str:
    rows = []
    for chip in CHIPS:
        rows += [
            _ours(f"{CHIPS[chip].title}, {CHIPS[chip].unit}", results, "cost", chip),
            _theirs("*baseline*", "cost", chip),
        ]
    return _by_model(rows)


def milliseconds(results: Results) -> str:
    """At the clocks of the boards whose results are published."""
    rows = []
    for chip, mhz in (("stm32l4", 120), ("m33", 128), ("m7", 280)):
        times = (results[Case(model, chip)].cost / mhz / 1e3 for model in BASELINE)
        rows.append([f"{CHIPS[chip].title} at {mhz} MHz", *(f"{time:.3g}" for time in times)])
    return _table(["Ours, modelled", *map(short_name, BASELINE)], rows)


def memory(results: Results) -> str:
    rows = []
    for figure, label in (("ram", "RAM"), ("flash", "Flash")):
        rows += [
            _theirs(f"*{label}, baseline*", figure, "stm32l4"),
            _ours(f"{label}, default", results, figure, "stm32l4"),
            _ours(f"{label}, `--optimize {figure}`", results, figure, "stm32l4", figure),
            _ours("Its modelled cycles", results, "cost", "stm32l4", figure),
        ]
    return _by_model(rows)


def dead_channels(results: Results) -> str:
    rows = []
    for chip in SWEPT:
        kept, removed = (results[Case("mlperf_vww_int8", chip, each)] for each in ("all-channels", "default"))
        rows.append([f"{CHIPS[chip].title}, {CHIPS[chip].unit}", f"{kept.cost:,}", f"{removed.cost:,}"])
        rows.append([f"{CHIPS[chip].title}, flash", f"{kept.flash:,}", f"{removed.flash:,}"])
    return _table(["vww", "Every channel", "Dead channels removed"], rows)


def sweep(samples: Sequence[Sample]) -> str:
    def cells(kind: str, chip: str) -> list[str]:
        chosen = [each for each in samples if (each.kind, each.chip) == (kind, chip)]
        costs = [each.cost_per_mac for each in chosen]
        errors = [abs(each.figures.estimate / each.figures.cost - 1) for each in chosen]
        return [f"{statistics.median(costs):.2f} ({min(costs):.2f}-{max(costs):.2f})", f"{max(errors):.0%}"]

    header = [
        text
        for chip in SWEPT
        for text in (f"{CHIPS[chip].title}, {CHIPS[chip].unit} per MAC", "Worst estimate")
    ]
    return _table(
        ["Layer", *header], ([kind, *cells(kind, SWEPT[0]), *cells(kind, SWEPT[1])] for kind in KINDS)
    )
