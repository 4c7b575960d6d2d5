"""The geometry of charts, which templates/charts.html.j2 draws as inline SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

Span = tuple[float, float, float, float]
"""From an x, to an x, from a y, to a y, in the data's units."""


@dataclass(frozen=True)
class Mark:
    path: str
    style: str
    """Its CSS classes."""
    title: str = ""
    """Shown on hover."""


@dataclass(frozen=True)
class Label:
    x: float
    y: float
    text: str
    anchor: str


class Chart:
    """Layers along x, each one unit wide, and a quantity that rises from 0."""

    WIDTH, LEFT, RIGHT, TOP, BOTTOM = 1000, 64, 8, 26, 40
    x_title = "Layer"

    def __init__(
        self, title: str, layers: int, highest: float, step: float, spell: Callable[[float], str], height: int
    ) -> None:
        self.title, self.height = title, height
        self.marks: list[Mark] = []
        self.labels: list[Label] = []
        self.legend: dict[str, str] = {}
        self._layers, self._highest = max(layers, 1), highest or 1
        self.y_ticks = [(self.y(step * i), spell(step * i)) for i in range(int(highest / step) + 1)]
        every = int(max(1, decimal_step(layers, most=32)))
        self.x_ticks = [(self.x(index + 0.5), str(index)) for index in range(0, layers, every)]

    def x(self, layer: float) -> float:
        return round(self.LEFT + (self.WIDTH - self.LEFT - self.RIGHT) * layer / self._layers, 1)

    def y(self, value: float) -> float:
        return round(self.TOP + (self.height - self.TOP - self.BOTTOM) * (1 - value / self._highest), 1)

    def add_area(self, spans: Sequence[Span], style: str, title: str = "") -> None:
        """One outline around spans that follow each other along x."""
        top = "".join(f"V{self.y(high)}H{self.x(stop)}" for _, stop, _, high in spans)
        bottom = "".join(f"V{self.y(low)}H{self.x(start)}" for start, _, low, _ in reversed(spans))
        self.marks.append(Mark(f"M{self.x(spans[0][0])} {self.y(spans[0][2])}{top}{bottom}Z", style, title))

    def add_bar(self, layer: int, value: float, style: str, title: str) -> None:
        self.add_area([(layer + 0.12, layer + 0.88, 0, value)], style, title)
        self.add_area([(layer, layer + 1, 0, self._highest)], "hover", title)

    def add_label(self, layer: float, value: float, text: str, anchor: str = "middle") -> None:
        self.labels.append(Label(self.x(layer), self.y(value) - 8, text, anchor))


class Plot(Chart):
    """Two quantities, each over a range of its own."""

    RIGHT, TOP = 24, 12

    def __init__(
        self,
        title: str,
        x_title: str,
        across: tuple[float, float],
        up: tuple[float, float],
        spell: Callable[[float], str],
        height: int,
    ) -> None:
        self._across, self._up, self.x_title = across, up, x_title
        super().__init__(title, 0, 0, 1, spell, height)
        self.x_ticks = [(self.x(value), f"{value:,g}") for value in _ticks(*across, most=14)]
        self.y_ticks = [(self.y(value), spell(value)) for value in _ticks(*up, most=5)]

    def x(self, layer: float) -> float:
        return super().x(_share(layer, *self._across))

    def y(self, value: float) -> float:
        return super().y(_share(value, *self._up))

    def add_line(self, points: Sequence[tuple[float, float]], style: str) -> None:
        self.marks.append(
            Mark("M" + "L".join(f"{self.x(x)} {self.y(y)}" for x, y in points), f"line {style}")
        )

    def add_dot(self, x: float, y: float, style: str, title: str, radius: int = 3) -> None:
        halves = "".join(f"a{radius} {radius} 0 1 0 {2 * radius * way} 0" for way in (1, -1))
        self.marks.append(Mark(f"M{self.x(x) - radius:.1f} {self.y(y)}{halves}", style, title))


def _share(value: float, low: float, high: float) -> float:
    return (value - low) / (high - low or 1)


def _ticks(low: float, high: float, most: int) -> list[float]:
    step = decimal_step(high - low, most)
    return [step * at for at in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)]


def decimal_step(highest: float, most: int = 6) -> float:
    """The least of 1, 2, 5, 10 and so on that needs at most `most` steps."""
    least = (highest or 1) / most
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)


def binary_step(highest: int, most: int = 7) -> int:
    return 1 << (highest // most).bit_length()


def compact(value: float) -> str:
    for suffix, scale in ((" G", 1e9), (" M", 1e6), (" k", 1e3)):
        if value >= scale:
            return f"{value / scale:.3g}{suffix}"
    return f"{value:.3g}"
