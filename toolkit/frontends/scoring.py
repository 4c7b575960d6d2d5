"""The layers that follow a network's scores: the decision, and an autoencoder's anomaly score."""

import math

import numpy as np

from tinykiln import ops
from tinykiln.errors import InputError
from tinykiln.frontends.decision import NO_DETECTION, Decision
from tinykiln.frontends.flow import FLOAT, Flow, real_values
from tinykiln.graph import ElementType, Output

INT32 = ElementType.INT32


def add_decision(decision: Decision, scores: Output) -> Output:
    """int32[1]: the class that is detected in this call, or NO_DETECTION."""
    count, is_float = len(decision.thresholds), scores.element_type is FLOAT
    flow = Flow(scores, "values", 0, is_continuous=True, name="decision").reshaped(1, 1, count)
    if not is_float:
        flow = flow.cast(INT32)
        flow = flow.then(ops.Sub(), scores.type.zero) if scores.type.zero else flow
    if decision.smoothing > 1:
        flow = flow.after_history(decision.smoothing - 1).then(ops.Sum((1,)))
    sums = flow.reshaped(count)
    low, high = (
        (float(np.finfo(np.float32).min), float(np.finfo(np.float32).max)) if is_float else INT32.limits
    )
    is_above = sums.then(ops.Greater(), np.clip(decision.limits, low, high))

    def whole(value: int) -> Output:
        return flow.graph.add_constant(np.array([value], np.int32))

    winner = whole(decision.classes[0])
    if len(decision.classes) > 1:
        best = is_above.then(ops.Select(), sums, sums.constant(low)).then(ops.ArgMax(0))
        winner = best.cast(INT32).reshaped(1).x
    fires = is_above.then(ops.ReduceAny((0,))) if count > 1 else is_above
    if decision.refractory or decision.settling:
        wait = flow.changed(
            x=flow.graph.add_variable(np.array([decision.settling], np.int32), name="decision/wait")
        )
        fires = fires.then(ops.LogicalAnd(), wait.then(ops.Equal(), 0))
        less = wait.then(ops.Sub(), 1).then(ops.Maximum(), 0)
        wait.keep(wait.x, fires.then(ops.Select(), whole(decision.refractory), less).x)
    return fires.changed(name="detection").then(ops.Select(), winner, whole(NO_DETECTION)).x


def add_anomaly_score(features: Flow, rebuilt: Output) -> Output:
    """float32[1]: the mean squared error of an autoencoder's output."""
    count, name = math.prod(rebuilt.shape), "anomaly"
    if count != math.prod(features.shape):
        raise InputError(
            f"An anomaly score compares the model's output with its input, but it takes "
            f"{math.prod(features.shape):,} values and gives {count:,}.",
            "If the output is a score already, leave out --anomaly-score: --threshold applies to it.",
        )
    wanted = features.changed(name=name).real().reshaped(count)
    errors = real_values(rebuilt, name).reshaped(count).then(ops.SquaredDifference(), wanted)
    return errors.changed(name="anomaly_score").mean().x
