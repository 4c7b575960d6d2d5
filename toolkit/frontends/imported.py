"""A model file as a front end."""

import math

from pydantic import SkipValidation

from tinykiln import ops
from tinykiln.frontends.flow import FLOAT, Flow, real_values
from tinykiln.frontends.grafting import copy_layers, graft
from tinykiln.frontends.stage import Stage
from tinykiln.graph import Graph, Output, TensorType
from tinykiln.graph.state import initial_value


class Imported(Stage, arbitrary_types_allowed=True):
    """The model runs once for each frame of one channel. Its state lasts a clip or a recording."""

    kind = "model"
    takes = ("frames",)
    graph: SkipValidation[Graph]

    def rows(self, flow: Flow) -> Output:
        """The model's input for each frame."""
        taken = self.graph.inputs[0].type
        rows = TensorType(taken.element_type, (flow.shape[1], *taken.shape), taken.quantization)
        is_pcm = taken.element_type is flow.x.element_type and not taken.quantization
        return flow.cast(taken.element_type).reshaped(*rows.shape).x if is_pcm else flow.stored_as(rows)

    def add(self, flow: Flow) -> Flow:
        frames, taken, given = flow.shape[1], self.graph.inputs[0].type, self.graph.outputs[0].type
        x = self.rows(flow)
        if frames == 1 and (flow.is_continuous or not self.graph.updates):
            result = graft(self.graph, flow.graph, [flow.changed(x=x).reshaped(*taken.shape).x])[0]
        else:
            result = self._in_a_loop(flow, x)
        flow = flow.changed(x=result, domain="values", step=1.0).reshaped(1, frames, math.prod(given.shape))
        if given.element_type is FLOAT:
            return flow
        return flow.changed(x=real_values(flow.x, flow.name).x, usual=(given, flow))

    def _in_a_loop(self, flow: Flow, rows: Output) -> Output:
        loop, model = ops.LoopBuilder(flow.graph, rows.shape[0], flow.name), self.graph
        add = flow.graph.add_variable if flow.is_continuous else flow.graph.add_constant
        states = {x: add(initial_value(x), x.quantization, x.name) for x in model.updates}
        given = {model.inputs[0]: loop.iterate(rows)} | {x: loop.recur(state) for x, state in states.items()}
        twins = copy_layers(model, loop.body, given)
        loop.concatenate(twins[model.outputs[0]])
        for variable, new in model.updates.items():
            loop.set_next(twins[variable], twins[new])
            loop.last_value(twins[variable])
        result, *lasts = loop.finish()
        for state, last in zip(states.values(), lasts, strict=True):
            flow.keep(state, last)
        return result
