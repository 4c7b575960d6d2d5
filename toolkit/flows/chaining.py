"""--frontend and the flags of a decision, as the chain that goes around a network."""

from dataclasses import replace
from pathlib import Path

from tinykiln.cores import PORTABLE
from tinykiln.errors import InputError
from tinykiln.flows.decoding import decoder_for
from tinykiln.flows.options import Options
from tinykiln.flows.options.groups import ChainArgs
from tinykiln.formats import SampleOptions
from tinykiln.formats.opened_model import OpenedModel
from tinykiln.formats.samples.values import normalizations
from tinykiln.formats.tflite.preprocessing import with_remembered
from tinykiln.frontends.chain import Chain
from tinykiln.frontends.files import read_camera, read_front_end, read_wake_word_rule
from tinykiln.frontends.rule import Rule, parse_duration, parse_thresholds
from tinykiln.targets.options import BuildOptions

NO_RULE = "none"


def chain_for(options: Options, opened: OpenedModel, target: BuildOptions | None) -> Chain | None:
    """With no `target`, a front end computes in float."""
    asked, front_end, camera = options.chain, None, None
    if asked.frontend is None:
        options.refuse_idle("frontend", "--frontend", "Add --frontend, or leave it out.")
    elif file := read_camera(asked.frontend):
        options.refuse_idle("frontend", "an audio or sensor front end", "Leave it out for a camera.")
        camera = file.fitted(opened.graph.inputs[0], _camera_options(options, opened))
    elif options.samples.mean or options.samples.std:
        raise InputError(
            "--mean and --std cannot be used with this front end, because the library takes raw samples.",
            "Add a normalise stage to the front end instead.",
        )
    else:
        arithmetic = asked.frontend_arithmetic or _usual_arithmetic(target)
        front_end = read_front_end(asked.frontend, asked.frontend_rate, asked.frontend_hop)
        front_end = front_end.in_fixed_point() if arithmetic == "fixed" else front_end
    is_off = (asked.decision or "").lower() == NO_RULE
    path = Path(asked.decision) if asked.decision and not is_off else None
    rule, flagged = read_wake_word_rule(path) if path else None, _flagged_rule(asked)
    if is_off and flagged:
        raise InputError(
            "--decision none turns detection off, so --threshold, --smoothing and --refractory cannot apply.",
            "Leave out either those flags or --decision none.",
        )
    if flagged:
        rule = rule.overridden_by(flagged) if rule else flagged
    decoder = decoder_for(options, opened.graph, camera, rule, has_signal=bool(front_end))
    if not (front_end or camera or rule or decoder or asked.anomaly_score):
        return None
    return Chain(
        front_end,
        None if decoder else rule,
        rule_file=path.read_bytes() if path else None,
        uses_default_rule=not is_off,
        has_anomaly_score=asked.anomaly_score or bool(front_end and front_end.has_anomaly_score),
        labels=options.samples.labels or (),
        scores=options.samples.accuracy_output,
        camera=camera,
        decoder=decoder,
    )


def _camera_options(options: Options, opened: OpenedModel) -> SampleOptions:
    """A scaling that the model remembers is known to suit it, whether or not the flags repeat it."""
    for flag, value in (("--stream", options.stream.stream), ("--input-layout", options.build.input_layout)):
        if value is not None:
            raise InputError(f"{flag} does not apply to a camera's frames.", "Leave it out.")
    given = options.samples
    kept = with_remembered(SampleOptions(resize=given.resize or "stretch", colour=given.colour), opened.plain)
    if not (given.mean or given.std):
        return kept
    is_same = (
        normalizations(opened.graph, kept)[0]
        == normalizations(opened.graph, flagged := replace(kept, mean=given.mean, std=given.std))[0]
    )
    return replace(flagged, is_remembered=is_same)


def _usual_arithmetic(target: BuildOptions | None) -> str:
    if target is None or target.cpu == PORTABLE:
        return "float"
    return "float" if target.cpu.fpu and target.float_abi != "soft" else "fixed"


def _flagged_rule(asked: ChainArgs) -> Rule | None:
    rule = Rule()
    if asked.threshold is not None:
        rule = replace(rule, threshold=parse_thresholds(asked.threshold, "--threshold"))
    if asked.smoothing is not None:
        rule = replace(rule, smoothing=parse_duration(asked.smoothing, "--smoothing", may_be_bare=True))
    if asked.refractory is not None:
        rule = replace(rule, refractory=parse_duration(asked.refractory, "--refractory"))
    return None if rule == Rule() else rule
