"""Finds the first layer that a board computes wrongly, on the very image that it holds.

The host stands in for the model's run function. It has the agent call each kernel step by step, and reads
the rows that a step completed before a later step can overwrite them, as rings and overlapping buffers do.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinykiln.device.protocol.agent import Agent
from tinykiln.device.protocol.link import DisturbedError
from tinykiln.errors import BoardError
from tinykiln.firmware import Image
from tinykiln.firmware.bases import agent_address
from tinykiln.flows.validation.running import Sample, differing, replay, run_seconds, write_inputs
from tinykiln.graph import Array, Output
from tinykiln.ops.core_floats import crossings, on_core
from tinykiln.ops.executor import trace
from tinykiln.targets.library import LayerCall, Library


@dataclass(frozen=True)
class LayerMismatch:
    layer: str | None
    explanation: str


def first_differing_layer(
    agent: Agent, image: Image, library: Library, sample: Sample, index: int, earlier: Sequence[Sample] = ()
) -> LayerMismatch:
    """`index` is the sample's, so that the arena starts as it did when the outputs differed.

    `earlier` has the samples before it, if they are one recording.
    """
    if not library.schedule.layers:
        loop = library.schedule.first_loop
        return _past_the_loop(loop) if loop else LayerMismatch(None, "The model has no layers to search.")
    graph, state = library.schedule.layers[0].tensor.node.graph, dict[Output, Array]()
    variant = on_core(library.float_abi is not None) if any(crossings(graph)) else None
    for each in (*earlier, sample):
        values = trace(graph, each, state, variant)
    checks = [_LayerCheck(library, call, values[call.tensor]) for call in library.schedule.layers]
    functions = {function.name: function.addresses.start for function in image.functions}
    bases, seconds = image.objects, run_seconds(library)

    def search() -> LayerMismatch:
        replay(agent, library, earlier, index)
        write_inputs(agent, library, sample)
        unread: dict[str, None] = {}
        unwritten = [check.writes.copy() for check in checks]
        for number, step in library.schedule.turns:
            call, layer = library.schedule.layers[number], library.layers[number]
            name = f"{number} {layer.name!r} ({layer.operator})"
            arguments = [step] * (len(call.rows) > 1) + [bases[base] + at for base, at in call.addresses]
            try:
                agent.call(functions[call.function], arguments, seconds=seconds)
            except DisturbedError:
                raise
            except BoardError as error:
                return LayerMismatch(None, f"The search for the layer ended in layer {name}. {error.message}")
            rows = np.array(call.rows[step], np.int64)
            unwritten[number][rows] -= 1
            if difference := checks[number].compare(agent, rows[unwritten[number][rows] == 0]):
                found = f"The first layer that differs is {name}: {difference}.{_inside(library, layer.name)}"
                doubt = (
                    f" The fault may be earlier, since not all results of layer {' or '.join(unread)} "
                    "could be read."
                )
                return LayerMismatch(layer.name, found + doubt * bool(unread))
            if call.result is None or len(call.tensor.node.outputs) > 1:
                unread[str(number)] = None
        if loop := library.schedule.first_loop:
            return _past_the_loop(loop)
        if unread:
            return LayerMismatch(
                None,
                f"The results of layer {' or '.join(unread)} cannot be read back, and all the others match.",
            )
        return LayerMismatch(
            None,
            "Every layer matches when it is run alone, so the fault is intermittent, or is in the code "
            "that calls the layers.",
        )

    return agent.retry_after_reset(search)


def _past_the_loop(loop: str) -> LayerMismatch:
    return LayerMismatch(None, f"No layer differs before the loop {loop!r}, where the search has to stop.")


def _inside(library: Library, name: str) -> str:
    for region in library.npu.regions if library.npu else ():
        if region.name == name:
            layers = " to ".join(map(repr, dict.fromkeys((region.layers[0], region.layers[-1]))))
            return f" That is one job of the NPU, for {layers}, and the search cannot see inside it."
    return ""


class _LayerCheck:
    def __init__(self, library: Library, call: LayerCall, tensor: Array) -> None:
        self._library, self._call, self._tensor = library, call, tensor
        self.writes = np.zeros(len(call.slots), np.int64)
        """How many steps write each row. Only the last leaves its final value."""
        for rows in call.rows:
            self.writes[rows.start : max(rows.start, rows.stop)] += 1

    def compare(self, agent: Agent, rows: Array) -> str | None:
        call, tensor = self._call, self._tensor
        if not rows.size or call.result is None:
            return None
        element_at = np.zeros(call.layout.size, np.int64)
        element_at[call.layout.positions()] = np.arange(tensor.size).reshape(tensor.shape)[call.box]
        meant = call.row_layout.positions()[:, rows].swapaxes(0, 1).reshape(len(rows), -1)
        stored = meant + ((np.array(call.slots)[rows] - rows) * call.row_layout.strides[1])[:, None]
        first, size = int(stored.min()), tensor.itemsize
        start = agent_address(self._library, call.result)
        data = agent.read(start + first * size, (int(stored.max()) + 1 - first) * size)
        got, elements = np.frombuffer(data, tensor.dtype)[stored - first], element_at[meant]
        expected = tensor.ravel()[elements]
        if not (wrong := differing(got, expected, tensor)).any():
            return None
        at = [int(i) for i in np.unravel_index(elements[wrong][0], tensor.shape)]
        return f"it gives {got[wrong][0]} at {at}, not {expected[wrong][0]}"
