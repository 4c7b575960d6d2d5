"""Lists of stages against SciPy and Kaldi, and what is said of a bad one."""

import re

import numpy as np
import pytest
from scipy import signal, stats
from scipy.fft import dct

from support.needs import CHECKOUT
from support.sounds import babble, chained, kaldi_bands, network_file, played, stage_file
from tinykiln import InputError, compute_features
from tinykiln.frontends.files import PRESETS, STAGES, read_front_end

FRAME = {"kind": "frame", "length": 64, "hop": 24}
SPECTRUM = [FRAME, {"kind": "window"}, {"kind": "fft"}]
MEL = [*SPECTRUM, {"kind": "power"}, {"kind": "mel", "bands": 6, "form": "htk"}]


def frames_of(values, length=64, hop=24):
    return np.lib.stride_tricks.sliding_window_view(values, length, axis=0)[::hop]


@pytest.mark.parametrize("arithmetic", ["float", "fixed"])
def test_kaldis_own_defaults_can_be_written_as_stages(tmp_path, arithmetic):
    stages = [
        {"kind": "frame", "length": 400, "hop": 160},
        {"kind": "remove-dc"},
        {"kind": "pre-emphasis", "coefficient": 0.97},
        {"kind": "window", "shape": "povey", "periodic": False},
        *({"kind": kind} for kind in ("fft", "power")),
        {"kind": "mel", "form": "kaldi", "bands": 23, "low": 20},
        {"kind": "log"},
        {"kind": "dct", "count": 13, "lifter": 22},
    ]
    sound = (np.random.default_rng(0).normal(300, 3000, 4000)).astype(np.int16)
    usual = {"remove_dc_offset": True, "preemph_coeff": 0.97}
    bands = kaldi_bands(sound, 400, 160, "povey", 20, 0, power=True, bands=23, **usual)
    wanted = dct(np.log(bands), norm="ortho")[:, :13] * (1 + 11 * np.sin(np.pi * np.arange(13) / 22))
    found = compute_features(sound, stage_file(tmp_path, stages, input_scale=1), arithmetic=arithmetic)
    np.testing.assert_allclose(found, wanted, atol=1e-3 if arithmetic == "float" else 0.05)


@pytest.mark.parametrize("arithmetic", ["float", "fixed"])
@pytest.mark.parametrize("is_filtered", [False, True])
def test_vibration_features_are_scipys(tmp_path, arithmetic, is_filtered):
    names, edges = ["mean", "rms", "std", "skewness", "kurtosis", "min", "max"], [0, 10, 25, 50]
    stages = [{"kind": "filter", "highpass": 2, "lowpass": 30, "order": 3}] * is_filtered
    stages += [FRAME, {"kind": "statistics", "values": names, "bands": edges}]
    file = stage_file(tmp_path, stages, sample_rate=100, channels=3, input_scale=0.001)
    raw = (np.random.default_rng(1).gamma(2, 500, (400, 3)) - 300).astype(np.int16)
    sections = signal.butter(3, [2, 30], "bandpass", fs=100, output="sos")
    x = frames_of(signal.sosfilt(sections, raw / 1000, axis=0) if is_filtered else raw / 1000)
    hertz, powers = signal.periodogram(x, 100, scaling="spectrum")
    moments = [x.mean(-1), np.sqrt((x**2).mean(-1)), x.std(-1), stats.skew(x, -1), stats.kurtosis(x, -1)]
    bands = [powers[..., np.digitize(hertz, edges[1:-1]) == band].sum(-1) for band in range(3)]
    wanted = np.stack([*moments, x.min(-1), x.max(-1), *bands], -1)
    np.testing.assert_allclose(compute_features(raw, file, arithmetic=arithmetic), wanted, atol=5e-4)


def test_a_clip_can_be_normalised_by_given_numbers_or_by_its_own(tmp_path):
    sound, numbers = babble(0, 900), [1.0, 2, 3, 4, 5, 6]
    logs = compute_features(sound, stage_file(tmp_path, [*MEL, {"kind": "log"}]))
    stages = [*MEL, {"kind": "log"}, {"kind": "normalize", "mean": numbers, "std": 2}]
    np.testing.assert_allclose(
        compute_features(sound, stage_file(tmp_path, stages)), (logs - numbers) / 2, 1e-5
    )
    stages[-1] = {"kind": "standardise"}
    found = compute_features(sound, stage_file(tmp_path, stages))
    np.testing.assert_allclose(found, stats.zscore(logs), atol=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_a_stream_is_the_clip_with_silence_in_front(tmp_path, seed):
    rng = np.random.default_rng(seed)
    length, hop = int(rng.integers(40, 130)), int(rng.integers(8, 40))
    before = [{"kind": "pre-emphasis"}, {"kind": "filter", "lowpass": 3000}][: seed % 3]
    file = stage_file(tmp_path, [*before, {"kind": "frame", "length": length, "hop": hop}, *MEL[1:]])
    sound, arithmetic = babble(seed, 17000), ("float", "fixed")[seed % 2]
    clip = compute_features(np.pad(sound, (length - hop, 0)), file, arithmetic=arithmetic)
    np.testing.assert_array_equal(compute_features(sound, file, stream=True, arithmetic=arithmetic), clip)


def test_each_row_of_a_batch_starts_from_a_reset():
    sounds = np.stack([babble(seed, 2000) for seed in range(4)]).reshape(2, 2, -1)
    for stream in (False, True):
        alone = compute_features(sounds[1, 0], "microwakeword", stream=stream)
        np.testing.assert_array_equal(compute_features(sounds, "microwakeword", stream=stream)[1, 0], alone)


def test_a_mask_of_ones_gives_the_samples_back_a_little_later(tmp_path):
    root = {"kind": "window", "shape": "root-hann"}
    stages = [FRAME | {"hop": 32}, root, {"kind": "fft"}, {"kind": "magnitude"}]
    after = [{"kind": "mask"}, {"kind": "inverse-fft"}, root, {"kind": "overlap-add"}]
    network = network_file(
        tmp_path, "(float[1, 1, 33] x) => (float[1, 1, 33] y) { z = Sub(x, x) y = Exp(z) }"
    )
    model = chained(network, frontend=stage_file(tmp_path, stages, after=after, continuous=True))
    sound = babble(3, 640)
    assert np.abs(played(model, sound)[1].ravel()[32:] - sound[:-32].astype(int)).max() <= 1


@pytest.mark.parametrize(
    ("stages", "keys", "words"),
    [
        ([{"kind": "frmae"}], {}, "stage 1: there is no stage of the kind 'frmae'.*Did you mean frame"),
        ([FRAME | {"lenght": 3}], {}, "no key 'lenght'.*Did you mean length"),
        ([{"kind": "frame"}], {}, "needs the key 'length'"),
        ([FRAME | {"hop": 0}], {}, "hop cannot be 0"),
        ([FRAME, {"kind": "power"}], {}, r"stage 2 \(power\): it takes a complex spectrum"),
        ([FRAME, {"kind": "fft", "size": 32}], {}, "32 points cannot take a frame of 64"),
        ([*MEL[:-1], MEL[-1] | {"high": 9000}], {}, "half the sample rate"),
        ([{"kind": "filter", "sections": [[1, 0, 0, 1, -3, 1]]}], {}, "unstable"),
        ([FRAME | {"length": 2000}], {}, "shorter than a frame"),
        ([FRAME], {"format": 2}, "format 2.*Upgrade"),
        ([FRAME], {"rate": 2}, "no key 'rate'"),
        ([FRAME], {"channels": 3}, r"\[..., samples, 3\]"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, stages, keys, words):
    with pytest.raises(InputError) as raised:
        compute_features(babble(0, 1000), stage_file(tmp_path, stages, **keys))
    assert re.search(words, f"{raised.value.message} {raised.value.remedy}")


@pytest.mark.parametrize("samples", [[], [np.nan] * 999, [70000] * 999, ["a"] * 999, 3])
def test_what_is_no_samples_is_refused(samples):
    with pytest.raises(InputError, match="The samples are"):
        compute_features(samples, "microwakeword")


def test_a_preset_is_found_however_it_is_spelt():
    assert read_front_end("Micro_Speech").contents == PRESETS["micro-speech"].read_bytes()
    with pytest.raises(InputError, match="no front end named") as raised:
        read_front_end("microwakword")
    assert "Did you mean microwakeword?" in raised.value.remedy


def test_the_manual_names_every_preset_stage_and_key():
    words = set(re.findall(r"`([-\w]+)`", (CHECKOUT / "docs" / "signals.md").read_text("utf-8")))
    assert {*PRESETS, *STAGES, *(key for stage in STAGES.values() for key in stage.model_fields)} <= words
