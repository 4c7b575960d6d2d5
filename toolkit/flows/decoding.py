"""--decode and the flags that go with it, as what follows a detector or a segmenter."""

from dataclasses import replace

from tinykiln.errors import InputError
from tinykiln.flows.options import Options, flag_of
from tinykiln.frontends.boxes import BoxDecoder
from tinykiln.frontends.camera import Camera
from tinykiln.frontends.class_map import ClassMap, require_class_map
from tinykiln.frontends.heads import find_head, require_head
from tinykiln.frontends.rule import Rule
from tinykiln.graph import Graph

NO_DECODER = "none"


def decoder_for(
    options: Options, graph: Graph, camera: Camera | None, rule: Rule | None, *, has_signal: bool
) -> BoxDecoder | ClassMap | None:
    """It takes the place of a decision, and so takes that one's threshold."""
    asked, task, labels = options.chain, (options.samples.task or "").lower(), options.samples.labels or ()
    if asked.decode == NO_DECODER:
        _refuse(options, "--decode none", "iou", "max_boxes")
        return None
    if has_signal:
        _refuse(options, "an audio or sensor front end", "decode", "iou", "max_boxes")
        return None
    if asked.decode == ClassMap.kind or (task == "segment" and asked.decode is None):
        found = require_class_map(graph, options.samples.accuracy_output)
        idle = ["threshold"] * (found.threshold is None or not isinstance(rule and rule.threshold, float))
        _refuse(options, "this class map", "iou", "max_boxes", *idle, *_OF_SIGNALS)
        return (
            replace(found, threshold=rule.threshold) if rule and isinstance(rule.threshold, float) else found
        )
    if asked.decode or task == "detect" or asked.iou is not None or asked.max_boxes:
        head = require_head(graph, asked.decode, labels)
    elif (camera or rule) and not task and (plain := find_head(graph, None, labels)) and plain.is_plain:
        head = plain
    else:
        return None
    _refuse(options, "a detector's boxes", *_OF_SIGNALS)
    geometry = camera.frames.geometry if camera else None
    return BoxDecoder.of(head, labels, rule, asked.iou, asked.max_boxes, geometry)


_OF_SIGNALS = ("smoothing", "refractory", "decision", "anomaly_score", "stream")


def _refuse(options: Options, what: str, *names: str) -> None:
    if idle := [name for name in names if name in options.given]:
        raise InputError(f"{flag_of(idle[0])} does not apply to {what}.", "Leave it out.")
