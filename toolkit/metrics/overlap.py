"""How well boxes and masks cover their labels. Average precision is as COCO defines it."""

from dataclasses import dataclass

import numpy as np

from tinykiln.graph import Array

COCO_OVERLAPS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
MISS, HIT, IGNORED = 0, 1, -1


@dataclass(frozen=True, eq=False)
class Boxes:
    """Of one picture."""

    classes: Array
    corners: Array
    """A row of x0, y0, x1, y1 for each."""
    scores: Array
    """In a label, 0 marks a crowd: a region in which a box is neither right nor wrong."""

    def __getitem__(self, kept: Array) -> "Boxes":
        return Boxes(self.classes[kept], self.corners[kept], self.scores[kept])


def overlaps(found: Boxes, truth: Boxes) -> Array:
    """Intersection over union, or for a crowd over the found box. It is 0 between classes."""
    a, b = found.corners[:, None].astype(np.float64), truth.corners[None].astype(np.float64)
    shared = np.clip(np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]), 0, None).prod(2)
    own, other = ((x[..., 2:] - x[..., :2]).prod(2) for x in (a, b))
    whole = np.where(truth.scores > 0, own + other - shared, own)
    is_shared = (shared > 0) & (found.classes[:, None] == truth.classes)
    return np.asarray(np.divide(shared, whole, out=np.zeros_like(shared), where=is_shared))


def centres_inside(found: Boxes, truth: Boxes) -> Array:
    """In place of `overlaps`, for a model that finds only where things are: 1 or 0."""
    centres = (found.corners[:, None, :2] + found.corners[:, None, 2:]) / 2
    reach = (found.corners[:, None, 2:] - found.corners[:, None, :2]) / 2
    own = (truth.corners[:, :2] + truth.corners[:, 2:]) / 2
    is_inside = ((truth.corners[:, :2] <= centres) & (centres <= truth.corners[:, 2:])).all(2)
    is_inside |= (abs(own - centres) <= reach).all(2)  # a thing may be smaller than a cell
    return np.asarray(is_inside & (found.classes[:, None] == truth.classes), np.float64)


def match(fits: Array, truth: Boxes, least: Array) -> Array:
    """Each found box, the best first, takes the free label that it fits best. Each limit has a column."""
    outcomes, is_crowd = np.full((len(fits), len(least)), MISS, np.int8), truth.scores <= 0
    is_free = np.tile(~is_crowd, (len(least), 1))
    for at in np.flatnonzero((fits >= least.min()).any(axis=1)):
        is_enough = fits[at] >= least[:, None]
        choices = np.where(is_enough & is_free, fits[at], -1)
        is_hit, last_best = choices.max(axis=1) >= 0, len(is_crowd) - 1 - choices[:, ::-1].argmax(axis=1)
        is_free[is_hit, last_best[is_hit]] = False
        outcomes[at] = np.where(is_hit, HIT, np.where((is_enough & is_crowd).any(axis=1), IGNORED, MISS))
    return outcomes


def average_precisions(scores: Array, outcomes: Array, labelled: int) -> Array:
    """Of one class, for each column of `outcomes`: the mean of the best precision at 101 recalls."""
    ranked, found = outcomes[np.argsort(-scores, kind="stable")], []
    for column in ranked.T:
        hits = np.cumsum(column[column != IGNORED])
        precisions = np.maximum.accumulate((hits / np.arange(1, len(hits) + 1))[::-1])[::-1]
        found.append(np.append(precisions, 0)[np.searchsorted(hits / labelled, _RECALLS)].mean())
    return np.array(found)


def pixel_confusion(truth: Array, found: Array, classes: int) -> Array:
    """Rows are the labels. A pixel whose label is negative is left out."""
    is_known = truth >= 0
    cells = truth[is_known].astype(np.int64) * classes + found[is_known]
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def class_overlaps(confusion: Array) -> Array:
    """Intersection over union. It is NaN for a class that is neither labelled nor found."""
    shared = np.diag(confusion)
    with np.errstate(invalid="ignore"):
        return np.asarray(shared / (confusion.sum(axis=0) + confusion.sum(axis=1) - shared))
