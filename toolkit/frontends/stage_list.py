"""A front end for a sampled signal: its stages, and how they are fitted to a network's input."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tinykiln.errors import GraphError, InputError
from tinykiln.frontends.flow import FLOAT, Flow, real_values
from tinykiln.frontends.signal import Signal
from tinykiln.frontends.spectral import Mask, in_fixed_point
from tinykiln.frontends.stage import MOST_SAMPLES, Stage
from tinykiln.graph import ElementType, Graph, Output, Quantization, Shape, TensorType

PCM_STEP = 2.0**-15
_MOST_VALUES = 2**26
_ORDERS = ((1, 0, 2), (1, 2, 0), (0, 1, 2), (0, 2, 1), (2, 1, 0), (2, 0, 1))
"""Of channels, frames and values in a network's input. The first that has its shape is taken."""
_NEARLY = 1.02
"""A clip so near to whole seconds gets the samples after its last frame too, as users' clips have them."""
_SAME_SCALE = 0.005
"""Scales that differ by less than this share put no int8 value more than about a step away."""


@dataclass(frozen=True)
class Features:
    """What a front end has added to a graph."""

    signal: Signal
    stored: Output
    """For the network's input."""
    flow: Flow
    """Before it was stored, in the order of the network's input."""
    order: tuple[int, ...]


@dataclass(frozen=True)
class StageList:
    name: str
    """For messages."""
    sample_rate: float
    stages: Sequence[Stage]
    after: Sequence[Stage] = ()
    """From the network's first output to a further one."""
    channels: int = 1
    sample_type: ElementType = ElementType.INT16
    step: float = PCM_STEP
    clip: int | None = None
    """Its samples. By default, the fewest that fill the network's input."""
    is_continuous: bool | None = None
    is_fixed: bool = False

    def streams(self, network: Graph, is_pulsed: bool) -> bool:
        """A network with state takes a recording, unless its input is just what a clip gives."""
        if is_pulsed and self.is_continuous is False:
            raise InputError(f"{self.name} is for whole clips.", "Leave out --stream.")
        if is_pulsed or self.is_continuous is not None:
            return is_pulsed or bool(self.is_continuous)
        if not (network.updates and self.clip):
            return bool(network.updates)
        return math.prod(self.run_on(Graph(), self.clip, False).shape) != math.prod(network.inputs[0].shape)

    def samples_for(self, rows: int, is_continuous: bool) -> int:
        for stage in reversed(self.stages):
            rows = stage.rows_for(rows, is_continuous)
        return rows

    def run_on(self, graph: Graph, samples: int, is_continuous: bool) -> Flow:
        """Adds the input and the stages. The result has frames on axis 1, and at least three axes."""
        if samples * self.channels > MOST_SAMPLES:
            message = (
                f"A call of {self.name} would take {samples:,} samples, and the limit is {MOST_SAMPLES:,}."
            )
            raise InputError(message, "Use shorter clips, or stream them.")
        shape = (1, samples, self.channels)[: 2 + (self.channels > 1)]
        is_float = self.sample_type is FLOAT
        type = TensorType(self.sample_type, shape, None if is_float else Quantization.per_tensor(self.step))
        x = graph.add_input(type, "samples")
        flow = Flow(
            x, "samples", self.sample_rate, is_continuous, self.is_fixed, 1 if is_float else self.step
        )
        flow = flow.reshaped(samples, self.channels).transposed(1, 0) if self.channels > 1 else flow
        is_masked = any(isinstance(stage, Mask) for stage in self.after)
        stages = in_fixed_point(self.stages) if self.is_fixed and not is_masked else enumerate(self.stages)
        flow = self._through(flow, stages, "stage", "frontend")
        return flow.reshaped(*flow.shape, 1) if flow.domain == "samples" else flow

    def _through(self, flow: Flow, stages: Iterable[tuple[int, Stage]], key: str, prefix: str) -> Flow:
        for at, stage in stages:
            try:
                stage.check(flow)
                flow = stage.add(flow.changed(name=f"{prefix}/{stage.kind}"))
                if (count := math.prod(flow.shape)) > _MOST_VALUES:
                    raise InputError(
                        f"it would give {count:,} values, and the limit is {_MOST_VALUES:,}",
                        "Use a longer hop, or shorter clips.",
                    )
            except (InputError, GraphError) as error:
                message = f"{self.name}, {key} {at + 1} ({stage.kind}): {error.message.rstrip('.')}."
                raise InputError(
                    message, error.remedy or "Correct that stage in the front end's file."
                ) from None
        return flow

    def add(self, graph: Graph, wanted: TensorType, is_continuous: bool) -> Features:
        """With as many samples a call as fill `wanted`."""
        samples = (
            self.clip if self.clip and not is_continuous else self._samples_to_fill(wanted, is_continuous)
        )
        flow = self.run_on(graph, samples, is_continuous)
        if (order := _order_for(flow.shape, wanted.shape)) is None:
            raise self._mismatch(flow.shape, samples, wanted)
        warm_up = -(-flow.warm_up // samples) if is_continuous else 0
        signal = Signal(self.sample_rate, self.channels, samples, is_continuous, warm_up)
        wanted, name = replace(wanted, layout=None), "frontend/features"
        arranged = flow.changed(name=name).transposed(*order)
        if flow.usual and _is_like(flow.usual[0], wanted):
            return Features(signal, flow.usual[1].transposed(*order).labelled(wanted), arranged, order)
        if flow.usual and not flow.usual[0].quantization:
            raise InputError(
                f"{self.name} gives unscaled {flow.usual[0].element_type}, and the model takes {wanted}.",
                "Use a front end that gives real values, such as a preset.",
            )
        return Features(signal, arranged.stored_as(wanted), arranged, order)

    def _samples_to_fill(self, wanted: TensorType, is_continuous: bool) -> int:
        least = self.samples_for(1, is_continuous)
        one = self.run_on(Graph(), least, is_continuous).shape
        rows, rest = divmod(math.prod(wanted.shape), math.prod(one) // one[1])
        if rest or not rows:
            raise self._mismatch((one[0], 1, *one[2:]), least, wanted)
        fewest = self.samples_for(rows, is_continuous)
        whole = round(math.ceil(fewest / self.sample_rate) * self.sample_rate)
        is_near = whole < min(fewest * _NEARLY, self.samples_for(rows + 1, is_continuous))
        return whole if is_near and not is_continuous else fewest

    def _mismatch(self, shape: Shape, samples: int, wanted: TensorType) -> InputError:
        channels, frames, *values = shape
        given = [channels, frames, *values][channels == 1 :]
        axes = ["channels", "frames", "values", "parts"][channels == 1 : len(shape)]
        return InputError(
            f"The front end does not fit the model: from {samples:,} samples {self.name} gives {given} "
            f"({', '.join(axes)}), and the model takes {list(wanted.shape)}.",
            "Use the front end that the model was trained with. A --pulse must be whole frames.",
        )

    def add_after(self, features: Features, result: Output) -> Output:
        """The network's result has the features' order, and a real or complex value for each bin."""
        known = features.flow
        channels, frames = (known.shape[features.order.index(axis)] for axis in (0, 1))
        bins, count = known.fft_size // 2 + 1, math.prod(result.shape)
        width = count // (channels * frames)
        domain = "spectrum" if known.fft_size and width == 2 * bins else "bins" if width == bins else "frames"
        shape = (channels, frames, bins, 2) if domain == "spectrum" else (channels, frames, width)
        if count != math.prod(shape) or (domain == "frames" and width != known.length):
            raise InputError(
                f"The later stages take {frames} frames of {bins} bins or of {known.length} samples, "
                f"and the model gives {list(result.shape)}.",
                f"Check [[after]] in {self.name}.",
            )
        order = (*features.order[:3], 3)[: len(shape)]
        flow = known.changed(
            x=real_values(result, "after").x, domain=domain, step=1.0, gain=None, name="after"
        )
        flow = flow.reshaped(*(shape[axis] for axis in order)).transposed(
            *map(order.index, range(len(shape)))
        )
        flow = self._through(flow, enumerate(self.after), "after", "after")
        if flow.domain != "samples":
            return flow.real().x
        taken = flow.graph.inputs[0].type
        type = replace(taken, partial_shape=(1, flow.shape[1], *taken.shape[2:]))
        return flow.real().transposed(1, 0).stored_as(type)


def _order_for(shape: Shape, wanted: Shape) -> tuple[int, ...] | None:
    """Axes of size 1 do not count, and the network may have merged neighbours."""
    orders, sizes = [(*order, 3)[: len(shape)] for order in _ORDERS], [size for size in wanted if size > 1]
    for order in orders:
        if [shape[axis] for axis in order if shape[axis] > 1] == sizes:
            return order
    ends = {math.prod(sizes[: at + 1]) for at in range(len(sizes))}
    for order in orders[:3] if math.prod(shape) == math.prod(wanted) else ():
        if ends <= {math.prod(shape[axis] for axis in order[: at + 1]) for at in range(len(order))}:
            return order
    return None


def _is_like(usual: TensorType, wanted: TensorType) -> bool:
    if usual.element_type is not wanted.element_type:
        return False
    if not (usual.quantization and wanted.quantization):
        return True
    return usual.zero_point == wanted.zero_point and math.isclose(
        usual.scale, wanted.scale, rel_tol=_SAME_SCALE
    )
