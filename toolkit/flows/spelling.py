"""Figures and durations in words."""


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def duration(seconds: float) -> str:
    unit, scale = next((x for x in (("h", 3600), ("min", 60), ("s", 1)) if seconds >= x[1]), ("ms", 1e-3))
    return f"{number(round(seconds / scale, 2))} {unit}"
