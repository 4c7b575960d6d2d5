"""Which output names a class, the statistics of a score, and the record that holds a task's figures."""

from tinykiln.metrics.classes import Top1, class_counts, find_classifier, output_name, target_sizes
from tinykiln.metrics.scorecard import Scorecard

__all__ = ["Scorecard", "Top1", "class_counts", "find_classifier", "output_name", "target_sizes"]
