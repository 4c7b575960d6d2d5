"""A mix of precisions in words, and the picture of its accuracy against its size."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tinykiln.flows.results import Mix, MixPoint, QuantizeResult
from tinykiln.report.charts import decimal_step
from tinykiln.report.names import short_names
from tinykiln.report.units import counted, size

HEADINGS = ("Layer", "Operator", "Weights", "Count", "Activations", "Alone at int4", "Why")
NUMERIC = ("Count", "Alone at int4")
_LEAST_SPAN = 5
"""In points or dB. A narrower axis would make a trend of a sample or two."""


def counts(mix: Mix) -> str:
    return f"the library's flash on {mix.cpu}" if mix.cpu else "the .tflite file"


def facts(result: QuantizeResult) -> Iterator[tuple[str, str]]:
    if tuning := result.tuning:
        yield (
            "Tuned",
            f"from {tuning.snr_before_db:.1f} to {tuning.snr_after_db:.1f} dB signal to noise, "
            f"on {counted(tuning.held_out, 'calibration sample')} held out",
        )
    if (mix := result.mix) is None:
        return
    kinds = Counter(layer.weights for layer in mix.layers if layer.weights)
    parts = (f"{kind} in {counted(count, 'layer')}" for kind, count in sorted(kinds.items()))
    yield "Weights", ", ".join(parts) or "none needed four bits"
    if mix.max_flash:
        hint = "" if mix.cpu else "; add --cpu or --board to count the compiled library"
        yield "Budget", f"{mix.size:,} of {mix.max_flash:,} bytes, counting {counts(mix)}{hint}"
    if mix.chosen_on == "data":
        yield "Chosen on", f"--data, where {mix.data_measurements} models were measured"
    elif mix.data_measurements > 1 and result.passed:
        yield "Chosen on", "the calibration data, after the first model missed the limit on --data"
    elif mix.max_flash and mix.layers:
        yield "Chosen on", "the calibration data alone"


def rows(mix: Mix) -> list[tuple[str, ...]]:
    """Under HEADINGS."""
    names = short_names([each.name for each in mix.layers], [each.operator for each in mix.layers])
    return [
        (
            name,
            layer.operator,
            layer.weights or "",
            f"{layer.weight_count:,}" if layer.weights else "",
            layer.activations,
            "" if layer.int4_snr_db is None else f"{layer.int4_snr_db:.1f} dB",
            layer.reason,
        )
        for name, layer in zip(names, mix.layers, strict=True)
    ]


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    chosen: bool
    label: str
    title: str


class _Axis:
    """Round ticks that cover the values, placed from `start` to `stop`."""

    def __init__(self, values: Sequence[float], least_span: float, start: float, stop: float) -> None:
        high = max(values)
        low = min(*values, max(0, high - least_span))
        step = decimal_step(high - low)
        first = math.floor(low / step)
        last = max(math.ceil(high / step), first + 1)
        self.values = [step * index for index in range(first, last + 1)]
        self._start, self._stop = start, stop

    def __call__(self, value: float) -> float:
        share = (value - self.values[0]) / (self.values[-1] - self.values[0])
        return round(self._start + (self._stop - self._start) * share, 1)


class Curve:
    """One measure against size, as templates/quantize_mix.html.j2 draws it."""

    WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 1000, 250, 64, 950, 30, 206

    def __init__(self, mix: Mix, measure: str, unit: str, values: Sequence[float]) -> None:
        self.measure = measure
        sizes = [point.size for point in mix.points]
        # A budget far above every mix would squeeze them into a corner.
        limits = [mix.max_flash] if mix.max_flash and mix.max_flash <= 2 * max(sizes) else []
        x = _Axis([each / 1024 for each in sizes + limits], 0.25, self.LEFT, self.RIGHT)
        y = _Axis(values, _LEAST_SPAN, self.BOTTOM, self.TOP)
        self.x_ticks = [(x(each), f"{each:g} KiB") for each in x.values]
        self.y_ticks = [(y(each), f"{each:g}{unit}") for each in y.values]
        self.limits = [(x(each / 1024), f"--max-flash {size(each)}") for each in limits]
        self.dots = [
            Dot(
                x(point.size / 1024),
                y(value),
                point.chosen,
                _contents(point),
                f"{_contents(point)}\n{point.size:,} bytes, {value:.2f}{unit}",
            )
            for point, value in zip(mix.points, values, strict=True)
        ]
        self.line = "M" + "L".join(f"{dot.x} {dot.y}" for dot in self.dots if not dot.chosen)


def curves(mix: Mix | None) -> Iterator[Curve]:
    """A few hundred samples' accuracy is coarse, so the signal-to-noise ratio is always drawn too."""
    if mix is None or len(mix.points) < 2:
        return
    if accuracies := [100 * x.accuracy for x in mix.points if x.accuracy is not None]:
        yield Curve(mix, "Accuracy", "%", accuracies)
    elif agreements := [100 * x.agreement for x in mix.points if x.agreement is not None]:
        yield Curve(mix, "Agreement with float", "%", agreements)
    yield Curve(mix, "Signal to noise", " dB", [x.snr_db for x in mix.points])


def _contents(point: MixPoint) -> str:
    parts = {"int4": point.int4_layers, "int16": point.int16_layers}
    return ", ".join(f"{count} at {kind}" for kind, count in parts.items() if count) or "int8"
