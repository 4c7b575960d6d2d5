"""Signals for the tests of front ends, and outside oracles for their features."""

import json
import wave

import numpy as np
import onnx.parser

from support import needs, tflm
from tinykiln import ops
from tinykiln.flows.model import load_model_file
from tinykiln.flows.options import Options
from tinykiln.ops.stacked import execute_stacked


def recording(name):
    """The first channel of one of the corpus's."""
    with wave.open(str(needs.corpus() / "audio" / name)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2")[:: file.getnchannels()]


def babble(seed, length):
    """Tones and noise whose level jumps about, from silence to clipping."""
    rng = np.random.default_rng(seed)
    pitch = np.repeat(rng.uniform(0.01, 2.5, length // 900 + 1), 900)[:length]
    level = np.repeat(2 ** rng.uniform(-1, 16, length // 700 + 1), 700)[:length]
    sound = level * (np.sin(np.cumsum(pitch)) + 0.2 * rng.standard_normal(length))
    return np.clip(sound, -32768, 32767).astype(np.int16)


def chained(model, **keywords):
    path = needs.corpus() / "models" / model if isinstance(model, str) else model
    return load_model_file(path, Options.parse("compile", keywords))


def calls_of(model, samples):
    shape = model.reference.inputs[0].shape
    return samples[: len(samples) // shape[1] * shape[1]].reshape(-1, *shape)


def played(model, samples):
    """Each output of the chain, with a row for each call since a reset."""
    if not model.is_continuous:
        return ops.execute(model.reference, [calls_of(model, samples)[0]])
    return execute_stacked(model.reference, [calls_of(model, samples)], {})


def oracle_module(name):
    try:
        return __import__(name)
    except ImportError:
        return needs.missing(f"{name} is not installed")


def pymicro_features(samples):
    frontend, rows = oracle_module("pymicro_features").MicroFrontend(), []
    for start in range(0, len(samples) - 159, 160):
        if features := frontend.process_samples(samples[start : start + 160].tobytes()).features:
            rows.append(features)
    return np.array(rows, np.float32)


def tflm_features(samples, hop):
    model = (needs.corpus() / "audio" / "audio_preprocessor_int8.tflite").read_bytes()
    frames = np.lib.stride_tricks.sliding_window_view(samples, 480)[::hop]
    return np.array([each[0] for each in tflm.run(model, [[frame[None].copy()] for frame in frames])])


def kaldi_bands(samples, length, hop, window, low, high, *, power, bands=40, **frame_options):
    kaldi = oracle_module("kaldi_native_fbank")
    options = kaldi.FbankOptions()
    frames = {"dither": 0, "remove_dc_offset": False, "preemph_coeff": 0, "window_type": window}
    for key, value in (
        frames | {"frame_length_ms": length / 16, "frame_shift_ms": hop / 16} | frame_options
    ).items():
        setattr(options.frame_opts, key, value)
    options.mel_opts.num_bins, options.mel_opts.low_freq, options.mel_opts.high_freq = bands, low, high
    options.use_power, options.use_log_fbank = power, False
    bank = kaldi.OnlineFbank(options)
    bank.accept_waveform(16000, samples.tolist())
    bank.input_finished()
    return np.array([bank.get_frame(at) for at in range(bank.num_frames_ready)], np.float64)


def stage_file(folder, stages, after=(), **keys):
    def lines(table):
        return [f"{key} = {json.dumps(value)}" for key, value in table.items()]

    text = lines({"format": 1, "sample_rate": 16000} | keys)
    for name, tables in (("stage", stages), ("after", after)):
        text += [line for table in tables for line in (f"[[{name}]]", *lines(table))]
    (path := folder / "stages.toml").write_text("\n".join(text))
    return path


def network_file(folder, text):
    """From a graph in ONNX's own syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> network {text}')
    onnx.save(model, path := folder / "network.onnx")
    return path
