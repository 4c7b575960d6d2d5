"""What to do about the most sensitive layers. Each remedy is tried before it is recommended."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tinykiln.errors import InputError
from tinykiln.graph import Graph
from tinykiln.quantize.activation_cache import ActivationCache
from tinykiln.quantize.calibrate import Calibration
from tinykiln.quantize.diagnosis import LayerError
from tinykiln.quantize.options import QuantizerSettings
from tinykiln.quantize.precision import short_name
from tinykiln.quantize.values import decibels

_MOST_ADVICE = 3
_WORTHWHILE_DB = 3.0
"""Half the noise."""
_CLEAR_GAIN_DB = 3.0
"""What a dearer remedy must gain over a cheaper one."""


@dataclass(frozen=True)
class Advice:
    """A layer that causes much of the error, and what helps."""

    layer: str
    cause: str
    flags: tuple[str, ...] = ()
    """The words to add to the command. Empty if widening this layer alone does not help, or cannot be tried.
    """
    gain_db: float | None = None
    """How much the outputs' signal-to-noise ratio rose when those flags were tried."""


def _cause(layer: LayerError) -> str:
    if layer.channel_spread > 10:
        return (
            f"one channel's range is {layer.channel_spread:,.0f} times the median, so the others lose "
            "resolution"
        )
    if layer.clipped > 0.01:
        return f"{layer.clipped:.0%} of its values are clipped"
    if layer.snr_db < 25:
        return "most of its values are small compared with its range"
    return "the outputs are sensitive to its rounding"


def _ranked(layers: Sequence[LayerError]) -> list[LayerError]:
    return [
        layer for layer in sorted(layers, key=lambda layer: -layer.share)[:_MOST_ADVICE] if layer.share > 0.02
    ]


def worst_layers(layers: Sequence[LayerError]) -> list[Advice]:
    return [Advice(layer.name, _cause(layer)) for layer in _ranked(layers)]


def _snr(cached: ActivationCache, graph: Graph) -> float:
    return decibels(1, cached.error_of(graph))


def advise(
    calibration: Calibration, settings: QuantizerSettings, quantized: Graph, layers: Sequence[LayerError]
) -> list[Advice]:
    """Remedies are tried on sketches, so a model with fitted weights is compared as its sketch."""
    is_fitted = settings.tune or settings.weights == "int4" or settings.int4_weights
    cached = calibration.cached
    now = _snr(cached, calibration.sketched(settings).graph if is_fitted else quantized)

    def gain(changed: QuantizerSettings) -> float:
        try:
            return _snr(cached, calibration.sketched(changed).graph) - now
        except InputError:  # the name fits several layers
            return 0.0

    def remedy(*names: str) -> tuple[tuple[str, ...], float]:
        wide = gain(replace(settings, int16=(*settings.int16, *names)))
        in_float = gain(replace(settings, keep_float=(*settings.keep_float, *names)))
        flag, gained = ("--keep-float", in_float) if in_float > wide + _CLEAR_GAIN_DB else ("--int16", wide)
        return tuple(word for name in names for word in (flag, short_name(calibration.graph, name))), gained

    worst = worst_layers(layers)
    # A layer with under a quarter of the error cannot halve the noise alone.
    remedies = [remedy(layer.name) if layer.share > 0.25 else ((), 0.0) for layer in _ranked(layers)]
    # A vast channel that passes through several layers hurts until the last of them is raised.
    for count in range(2, len(worst) + 1):
        together = remedy(*(advice.layer for advice in worst[:count]))
        if together[1] > remedies[0][1] + _CLEAR_GAIN_DB:
            remedies[0] = together
    return [
        replace(advice, flags=flags, gain_db=gained) if gained >= _WORTHWHILE_DB else advice
        for advice, (flags, gained) in zip(worst, remedies, strict=True)
    ]
