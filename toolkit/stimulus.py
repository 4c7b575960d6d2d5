"""The samples of a verdict that was given none.

Noise over an input's whole range drives many models to one saturated answer, which a library with a dead
layer gives too. So inputs of other amplitudes and grains are tried, and blended, until each output takes
several values in the part of its range where it still responds to the layers before it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tinykiln import ops
from tinykiln.formats import Samples, seeded_samples
from tinykiln.formats.samples.fit import accepted_range
from tinykiln.formats.samples.seeded import is_signal
from tinykiln.graph import Array, Graph, Output
from tinykiln.ops.work import work
from tinykiln.quantize.values import meant, stored

_ENOUGH = 4
"""Different values of each output."""
_TRIES = range(12, 241)
_SEARCH_WORK = 2**30
_RESPONSIVE_LOGIT = 3.5
"""The likelier of two classes that lie so far apart has 97%, which is still 7 steps of int8 from 100%."""
_AFTER_THE_SQUASH = (ops.Reshape, ops.Transpose, ops.Quantize, ops.Dequantize, ops.Cast)


@dataclass(frozen=True, eq=False)
class _Response:
    sample: list[Array]
    outputs: list[Array]
    saturation: list[float]
    """For each output. At 0 or below it responds, and it is infinite where it is no number."""


def default_samples(graph: Graph, count: int) -> Samples:
    """The first is plain noise, if the model gives numbers for that. Each starts from a reset."""
    noise = list(seeded_samples(graph, count))
    tried = [_respond(graph, sample) for sample in noise[:_ENOUGH]]
    wanted = min(_ENOUGH, count - _is_finite(tried[0]))
    rest = noise[_ENOUGH:] if all(map(_is_finite, tried)) else []
    found = list(_search(graph, tried, wanted, count - len(rest)))
    responsive = [each for at in _own_outputs(graph) for each in _responsive(found, at)[:wanted]]
    ranked = dict.fromkeys([*filter(_is_finite, tried[:1]), *responsive, *filter(_is_finite, tried + found)])
    chosen = [*(each.sample for each in ranked), *rest, *noise][:count]
    return Samples([np.stack(values) for values in zip(*chosen, strict=True)])


def outputs_respond(graph: Graph, samples: Sequence[Sequence[Array]]) -> bool:
    """Whether a fault in any layer is likely to show in the outputs for these samples."""
    seen: list[_Response] = []
    for sample in samples:
        seen.append(_respond(graph, list(sample)))
        if all(len(_responsive(seen, at)) >= min(2, len(samples)) for at in _own_outputs(graph)):
            return True
    return False


def _own_outputs(graph: Graph) -> list[int]:
    """Without a detection, which follows from another output and its past, and so is rare after a reset."""

    def is_detection(x: Output) -> bool:
        reached, pending = set[Output](), list(x.node.inputs)
        while pending:
            if (each := pending.pop()) not in reached and each not in graph.outputs:
                reached.add(each)
                pending += each.node.inputs
        return isinstance(x.node.op, ops.Select) and reached.isdisjoint(graph.inputs)

    return [at for at, x in enumerate(graph.outputs) if not (at and is_detection(x))]


def _search(graph: Graph, tried: list[_Response], wanted: int, finite: int) -> Iterator[_Response]:
    """Takes turns at a new kind of input, and at a blend of the best so far with another."""
    seen, rng, outputs = list(tried), np.random.default_rng(0), _own_outputs(graph)
    tries = np.clip(_SEARCH_WORK // max(1, sum(map(work, graph.layers))), _TRIES[0], _TRIES[-1])
    for turn in range(tries):
        lacking = [at for at in outputs if len(_responsive(seen, at)) < wanted]
        if not lacking and sum(map(_is_finite, seen)) >= finite:
            return
        at = lacking[turn // 2 % len(lacking)] if lacking else 0
        sample = _styled(graph, rng)
        if turn % 2 and turn > _ENOUGH:
            best = min(seen, key=lambda each: each.saturation[at])
            rivals = [
                x for x in seen if _is_finite(x) and x.outputs[at].argmax() != best.outputs[at].argmax()
            ]
            other = rivals[rng.integers(len(rivals))].sample if rivals else sample
            sample = _blend(graph, best.sample, other, rng.uniform(0.05, 0.6))
        seen.append(_respond(graph, sample))
        yield seen[-1]


def _responsive(responses: Sequence[_Response], at: int) -> list[_Response]:
    distinct = {x.outputs[at].tobytes(): x for x in responses if x.saturation[at] <= 0 and _is_finite(x)}
    return list(distinct.values())


def _is_finite(response: _Response) -> bool:
    return all(map(math.isfinite, response.saturation))


def _respond(graph: Graph, sample: list[Array]) -> _Response:
    values = ops.trace(graph, sample)
    return _Response(
        sample, [values[x] for x in graph.outputs], [_saturation(x, values) for x in graph.outputs]
    )


def _saturation(x: Output, values: dict[Output, Array]) -> float:
    if not values[x].size or np.isnan(values[x]).any() or np.isinf(values[x]).all():
        return math.inf
    while isinstance(x.node.op, _AFTER_THE_SQUASH):
        x = x.node.inputs[0]
    op, result = x.node.op, values[x]
    if isinstance(op, ops.Sigmoidal | ops.Softmax):
        logits = np.nan_to_num(meant(values[x.node.inputs[0]], x.node.inputs[0].type).astype(np.float64))
        if isinstance(op, ops.Softmax):
            logits = op.beta * np.ptp(np.sort(logits)[..., -2:], axis=-1)
        return float(np.abs(logits).min()) * (2 if isinstance(op, ops.Tanh) else 1) - _RESPONSIVE_LOGIT
    stuck = np.isin(result, [x.type.zero, *(x.element_type.limits if x.quantization else ())])
    return float(stuck.all())


def _styled(graph: Graph, rng: np.random.Generator) -> list[Array]:
    """Floats stay near the size of the plain noise, since larger ones would magnify their rounding."""
    sample = next(iter(seeded_samples(graph, 1, seed=int(rng.integers(1, 2**31)))))
    for position, x in enumerate(graph.inputs):
        if is_signal(x):
            low, high = _real_range(x)
            grain = [
                math.ceil(size ** rng.choice([0, 0.25, 0.5, 0.75, 1], p=[0.4, 0.2, 0.2, 0.1, 0.1]))
                for size in x.shape
            ]
            coarse = rng.uniform(-1, 1, [-(-size // each) for size, each in zip(x.shape, grain, strict=True)])
            pattern = coarse[
                np.ix_(*(np.arange(size) // each for size, each in zip(x.shape, grain, strict=True)))
            ]
            centre = rng.choice([np.clip(0, low, high), (low + high) / 2, rng.uniform(low, high)])
            real = centre + pattern * (high - low) * 2 ** -rng.uniform(0, 6)
            sample[position] = _as_input(np.clip(real, low, high), x)
    return sample


def _real_range(x: Output) -> tuple[float, float]:
    return accepted_range(x) or ((-2, 2) if x.element_type.dtype.kind == "f" else x.element_type.limits)


def _blend(graph: Graph, first: Sequence[Array], second: Sequence[Array], share: float) -> list[Array]:
    return [
        _as_input((1 - share) * meant(a, x.type) + share * meant(b, x.type), x) if is_signal(x) else a
        for x, a, b in zip(graph.inputs, first, second, strict=True)
    ]


def _as_input(real: Array, x: Output) -> Array:
    return np.asarray(stored(np.asarray(real, np.float32), x.type)).astype(x.element_type.dtype)
