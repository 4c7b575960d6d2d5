"""A front end, a network and what follows it, as one graph."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinykiln import ops
from tinykiln.errors import InputError
from tinykiln.formats.samples.frames import Frames
from tinykiln.frontends.boxes import BoxDecoder
from tinykiln.frontends.camera import Camera
from tinykiln.frontends.class_map import ClassMap
from tinykiln.frontends.decision import Decision
from tinykiln.frontends.files import FrontEndFile
from tinykiln.frontends.flow import real_values
from tinykiln.frontends.grafting import graft
from tinykiln.frontends.imported import Imported
from tinykiln.frontends.rule import Rule
from tinykiln.frontends.scoring import add_anomaly_score, add_decision
from tinykiln.frontends.signal import Signal
from tinykiln.frontends.stage_list import Features, StageList
from tinykiln.graph import Array, Graph, Output, Shape, TensorType, verify
from tinykiln.metrics import find_classifier
from tinykiln.ops.conversion import TYPE_IN_FILE, converted
from tinykiln.ops.stacked import execute_stacked, stack_size, stacks_of
from tinykiln.passes.streaming import Stream


@dataclass(frozen=True)
class Chain:
    """What is to go around a network. It is fitted again when the network is quantized."""

    front_end: FrontEndFile | None = None
    rule: Rule | None = None
    """The user's, which overrides the front end's."""
    rule_file: bytes | None = None
    uses_default_rule: bool = True
    has_anomaly_score: bool = False
    labels: Sequence[str] = ()
    scores: str | None = None
    """The name or position of the output that a decision reads."""
    camera: Camera | None = None
    """In place of `front_end`."""
    decoder: BoxDecoder | ClassMap | None = None
    """In place of a rule. Its outputs come last."""

    def around(self, network: Graph, stream: Stream | None) -> "Joined":
        """`network` takes a whole window, even if `stream` is given."""
        graph, core, notes = Graph(), stream.graph if stream else network, list[str]()
        stages, features, signal = self._stages(core, notes), None, None
        warm_up = delay = -(-stream.delay // stream.pulse) if stream else 0
        if stages:
            is_continuous = stages.streams(network, bool(stream))
            features = _features_for(network.inputs[0], core.inputs[0].shape, stages, graph, is_continuous)
            warm_up += features.signal.warm_up
            signal = replace(features.signal, warm_up=warm_up)
        inputs = [features.stored] if features else []
        if self.camera:
            inputs.append(self.camera.add(graph, core.inputs[0]))
            notes.append(self.camera.note)
        inputs += (_input_like(x, graph) for x in core.inputs[len(inputs) :])
        graph.outputs = outputs = graft(core, graph, inputs)

        if stages and features and stages.after:
            outputs.append(_named(stages.add_after(features, outputs[0]), "processed"))
        anomaly = len(outputs) if self.has_anomaly_score else None
        if self.has_anomaly_score:
            if delay:
                message = "An anomaly score cannot be streamed, as the output comes later than the input."
                raise InputError(message, "Leave out --stream or --anomaly-score.")
            taken = features.flow if features else real_values(inputs[0], "anomaly")
            outputs.append(add_anomaly_score(taken, outputs[0]))
        scores = outputs[at := self._scores(network) if anomaly is None else anomaly]
        scores = scores.node.inputs[0] if isinstance(scores.node.op, ops.Dequantize) else scores
        if decision := self._decision(at, scores.type, core.inputs[0].type, signal, warm_up, notes):
            outputs.append(add_decision(decision, scores))
            notes.append(_described(decision, signal, self.labels))
        if self.decoder:
            outputs += self.decoder.add(outputs)
            notes.append(self.decoder.note)
        graph.prune()
        verify(graph)
        return Joined(self, graph, network, stream, stages, signal, decision, anomaly, warm_up, tuple(notes))

    def _stages(self, core: Graph, notes: list[str]) -> StageList | None:
        """TFLM's preprocessor gets the hop of the models that it is used with."""
        if (file := self.front_end) is None:
            return None
        if not (file.is_hop_open and file.model):
            return file.stages
        frames = math.prod(core.inputs[0].shape) // math.prod(file.model.graph.outputs[0].shape)
        seconds = (self.rule and self.rule.frame_seconds) or (0.01 if core.updates and frames == 3 else 0.02)
        hop = round(seconds * file.stages.sample_rate)
        notes.append(
            f"the front end's frames are taken to be {hop} samples apart; --frontend-hop changes that"
        )
        return file.with_hop(hop).stages

    def _scores(self, network: Graph) -> int:
        found = find_classifier(network, chosen=self.scores) if len(network.outputs) > 1 else None
        return found.output if found else 0

    def _decision(
        self,
        at: int,
        scores: TensorType,
        taken: TensorType,
        signal: Signal | None,
        warm_up: int,
        notes: list[str],
    ) -> Decision | None:
        seconds = signal.seconds if signal and signal.is_continuous else None
        rule = self.front_end.rule if self.front_end and self.uses_default_rule else None
        if rule and rule.needs_recording and seconds is None:
            rule = None
        if rule and not rule.suits(scores):
            rule = None
            notes += ["the front end's decision rule is for other scores; --threshold gives one"] * (
                not self.rule
            )
        if self.rule:
            rule = rule.overridden_by(self.rule) if rule else self.rule
        if rule is None:
            return None
        if rule.frame_seconds and signal is None and len(taken.shape) > 1:
            seconds = rule.frame_seconds * math.prod(taken.shape[:-1])
        if rule.frame_seconds and self.front_end and not self.front_end.is_hop_open:
            _require_hop(self.front_end, rule.frame_seconds)
        return rule.fitted(at, scores, seconds, self.labels, warm_up)


def _features_for(x: Output, shape: Shape, stages: StageList, graph: Graph, is_continuous: bool) -> Features:
    """They pass through the file's own type, so that --io cannot change how they are rounded."""
    own, wanted = (
        replace(t, partial_shape=shape, layout=None)
        for t in (x.annotations.get(TYPE_IN_FILE, x.type), x.type)
    )
    features = stages.add(graph, own, is_continuous)
    return features if own == wanted else replace(features, stored=converted(features.stored, wanted))


def _described(decision: Decision, signal: Signal | None, labels: Sequence[str]) -> str:
    count = len(decision.thresholds)
    names = labels if len(labels) == count else [f"class {at}" for at in range(count)]
    above = " or ".join(f"{decision.thresholds[at]:g} for {names[at]}" for at in decision.classes[:8])
    if len(set(decision.thresholds)) == 1:
        above = f"{decision.thresholds[0]:g}"
    what = f"the mean of {decision.smoothing} scores" if decision.smoothing > 1 else "a score"
    text = f"a detection is {what} above {above}"
    if decision.refractory:
        calls = decision.refractory + 1
        gap = f"{calls * signal.seconds:.3g} s" if signal and signal.is_continuous else f"{calls} calls"
        text += f", at least {gap} after the last"
    return text


def _require_hop(file: FrontEndFile, seconds: float) -> None:
    if file.frame and not math.isclose(own := file.frame.stride / file.stages.sample_rate, seconds):
        raise InputError(
            f"The JSON has a frame every {seconds * 1000:g} ms, the front end every {own * 1000:g} ms.",
            "Give the JSON file to --frontend, in place of --decision.",
        )


def _input_like(x: Output, graph: Graph) -> Output:
    twin = graph.add_input(x.type)
    twin.annotations.update(x.annotations)
    return twin


def _named(x: Output, name: str) -> Output:
    return x.node.graph.add(ops.Reshape(x.shape), x, name=name)


@dataclass(frozen=True)
class Joined:
    chain: Chain
    graph: Graph
    """The network's outputs come first, and a detection, the boxes or a class map last."""
    network: Graph
    stream: Stream | None
    stages: StageList | None
    signal: Signal | None
    decision: Decision | None
    anomaly_output: int | None
    warm_up: int
    """The calls after a reset until the outputs are valid."""
    notes: tuple[str, ...]

    @property
    def is_continuous(self) -> bool:
        rule = self.decision
        has_memory = rule and (rule.smoothing > 1 or rule.refractory or rule.settling)
        return bool((self.signal and self.signal.is_continuous) or self.stream or has_memory)

    @property
    def frames(self) -> Frames | None:
        return self.chain.camera.frames if self.chain.camera else None

    @property
    def boxes(self) -> BoxDecoder | None:
        return self.chain.decoder if isinstance(self.chain.decoder, BoxDecoder) else None

    @property
    def class_map(self) -> ClassMap | None:
        return self.chain.decoder if isinstance(self.chain.decoder, ClassMap) else None

    @property
    def lead(self) -> int:
        """The calls after a reset until every output is valid, and a detection is possible."""
        return max(self.warm_up, self.decision.settling if self.decision else 0)

    def front_graph(self, like: Graph) -> Graph:
        """From a call's inputs to those of the network or its stream, in the types that `like` takes."""
        graph, core = Graph(), self.stream.graph if self.stream else self.network
        if self.stages and self.signal:
            shape, is_continuous = core.inputs[0].shape, self.signal.is_continuous
            graph.outputs.append(
                _features_for(like.inputs[0], shape, self.stages, graph, is_continuous).stored
            )
        if camera := self.chain.camera:
            graph.outputs.append(camera.add(graph, like.inputs[0]))
        graph.outputs += [_input_like(x, graph) for x in core.inputs[len(graph.outputs) :]]
        graph.prune()
        return graph

    def imported_inputs(self, calls: Iterable[list[Array]]) -> Iterator[list[Array]]:
        """What a front end that is a model file takes, for each frame of the calls since a reset."""
        assert self.stages
        assert self.signal
        *framing, imported = self.stages.stages
        assert isinstance(imported, Imported)
        graph, state = Graph(), dict[Output, Array]()
        frames = replace(self.stages, stages=framing).run_on(
            graph, self.signal.samples, self.signal.is_continuous
        )
        graph.outputs = [imported.rows(frames)]
        for call in calls:
            yield from ([row] for row in ops.execute(graph, call[:1], state)[0])

    def pulses(self, like: Graph, calls: Iterable[list[Array]]) -> Iterator[list[Array]]:
        """What the front end gives for each call since a reset."""
        graph, state = self.front_graph(like), dict[Output, Array]()
        for block in stacks_of(calls, stack_size(graph)):
            yield from map(list, zip(*execute_stacked(graph, block, state), strict=True))

    def windows(self, like: Graph, calls: Iterable[list[Array]]) -> Iterator[list[Array]]:
        """Likewise, but a stream's are the windows that end there. The first pulse fills the past."""
        if (stream := self.stream) is None:
            yield from self.pulses(like, calls)
            return
        axis, window, last = stream.axis, stream.window, list[Array]()
        is_streamed = [x in stream.facts for x in stream.windowed.inputs]
        for pulse in self.pulses(like, calls):
            copies = 1 if last else -(-window // stream.pulse)
            last = [
                np.concatenate([old, *[new] * copies], axis).take(range(-window, 0), axis) if moves else new
                for old, new, moves in zip(last or pulse, pulse, is_streamed, strict=True)
            ]
            yield last
