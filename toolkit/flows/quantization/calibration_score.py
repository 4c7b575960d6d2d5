"""Measures mixes of precisions on the calibration data, so that choosing one needs no other."""

import itertools
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from tinykiln.flows.quantization.evaluation import Evaluation
from tinykiln.graph import Array, Graph
from tinykiln.ops.stacked import stacks_of
from tinykiln.quantize.outcome import Measurement, real_outputs
from tinykiln.quantize.traces import batch_size

_MOST_SAMPLES = 1000


class CalibrationScore:
    """Of a large set it takes a seeded draw, and of a long recording the start."""

    def __init__(self, evaluation: Evaluation) -> None:
        assert evaluation.calibration is not None
        self._evaluation, self._all, self._reference = (
            evaluation,
            evaluation.calibration,
            evaluation.reference,
        )
        self.count = min(len(self._all), _MOST_SAMPLES)
        self._taken = np.arange(len(self._all)) < self.count
        if not evaluation.sequence:
            np.random.default_rng(0).shuffle(self._taken)

    def _samples(self) -> Iterator[list[Array]]:
        return itertools.islice(itertools.compress(self._all, self._taken), self.count)

    def outcome(self, quantized: Graph) -> Measurement:
        known = self._evaluation.calibration_labels
        return self._evaluation.compare(
            quantized, self._samples(), None if known is None else known[self._taken]
        )

    def drop(self, outcome: Measurement) -> float:
        """Without labels, a changed class counts by how much likelier the float model held its own to be.

        Counting each change in full would overstate the drop, since many are between two wrong answers or
        to the right one.
        """
        if outcome.accuracy is not None and outcome.float_accuracy is not None:
            return outcome.float_accuracy - outcome.accuracy
        if outcome.agreement is None or not outcome.changed:
            return 0.0
        chances = self._chances
        if chances is None:
            return 1 - outcome.agreement
        losses = [
            chances[x.index, x.float_class] - chances[x.index, x.quantized_class] for x in outcome.changed
        ]
        return (1 - outcome.agreement) * float(np.mean(np.abs(losses)))

    @cached_property
    def _chances(self) -> Array | None:
        """The float model's probability of each class, whether it gives probabilities or logits."""
        classifier = self._evaluation.classifier
        if classifier is None or classifier.is_class_number:
            return None
        run = real_outputs(self._reference, self._evaluation.sequence)
        batches = stacks_of(self._samples(), batch_size(self._reference))
        at = classifier.output
        scores = np.nan_to_num(np.concatenate([run(batch)[at] for batch in batches]).reshape(self.count, -1))
        are_chances = scores.min() >= 0 and scores.max() <= 1
        if scores.shape[1] == 1:
            scores = np.hstack([1 - scores if are_chances else np.zeros_like(scores), scores])
        if are_chances:
            return np.asarray(scores)
        powers = np.exp(scores - scores.max(axis=1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=1, keepdims=True))
