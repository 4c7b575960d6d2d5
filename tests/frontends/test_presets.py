"""Each preset against an outside oracle, and the scores that its model is known to give."""

import re

import numpy as np
import pytest
from scipy.fft import dct
from scipy.signal import ShortTimeFFT, get_window

from support import needs, oracle
from support.sounds import babble, chained, kaldi_bands, played, pymicro_features, recording, tflm_features
from tinykiln import InputError, compute_features
from tinykiln.frontends.files import PRESETS, read_front_end

WORDS = {word: f"micro_speech/{word}/{word}_1000ms.wav" for word in ("yes", "no", "silence")}
WORDS["noise"] = "noise_1000ms.wav"


@pytest.mark.parametrize("seed", range(3))
def test_microwakeword_gives_the_features_of_pymicro_features(seed):
    sound = babble(seed, 24000)
    np.testing.assert_array_equal(compute_features(sound, "microwakeword"), pymicro_features(sound))
    streamed = compute_features(sound / 32768, "microwakeword", stream=True)
    np.testing.assert_array_equal(streamed, pymicro_features(np.pad(sound, (320, 0))))


@pytest.mark.slow
def test_okay_nabu_scores_as_pymicro_features_and_tflite_runtime_do():
    model = chained("mww_okay_nabu_v2.tflite", frontend="microwakeword")
    sound = np.pad(recording("okay_nabu/positive/2.wav"), 16000)
    scores, detections = played(model, sound)
    integers = np.rint(pymicro_features(np.pad(sound, (320, 0))) * 25.6).astype(int)
    features = np.clip((integers * 256 + 333) // 666 - 128, -128, 127).astype(np.int8)
    _, (edge,) = oracle.runtime().load(model.path.read_bytes())
    calls = features[: 3 * len(scores)].reshape(-1, 1, 3, 40)
    np.testing.assert_array_equal(scores, [oracle.runtime().run([x], [edge.tensor])[0] for x in calls])
    assert (model.signal.samples, np.count_nonzero(detections >= 0)) == (480, 1)


@pytest.mark.slow
@pytest.mark.parametrize("frontend", ["micro-speech", "audio_preprocessor_int8.tflite"])
def test_micro_speech_equals_tflms_preprocessor(frontend):
    given = needs.corpus() / "audio" / frontend if "." in frontend else frontend
    model = chained("tflm_micro_speech_int8.tflite", frontend=given)
    for sound in (babble(0, 16000), *map(recording, WORDS.values())):
        (ours,) = next(model.network_inputs([[sound[None]]]))
        np.testing.assert_array_equal(ours.ravel(), tflm_features(sound, 320).ravel())
    assert [played(model, recording(file))[0].ravel().tolist() for file in WORDS.values()] == [
        [-128, -128, 127, -128],
        [-128, -114, -128, 114],
        [-42, -68, -68, -78],
        [120, -125, -126, -125],
    ]


@pytest.mark.parametrize(("arithmetic", "bound"), [("float", 1e-4), ("fixed", 0.01)])
def test_mlperf_kws_is_near_kaldi(arithmetic, bound):
    for sound in map(recording, WORDS.values()):
        bands = kaldi_bands(sound / sound.max(), 480, 320, "hann", 20, 4000, power=False)
        wanted = dct(np.log(bands + 1e-6))[:, :10] / np.sqrt(80)
        assert np.abs(compute_features(sound, "mlperf-kws", arithmetic=arithmetic) - wanted).max() < bound


def test_mlperf_kws_gives_its_known_scores():
    model = chained("mlperf_kws_int8.tflite", frontend="mlperf-kws")
    scores = [(played(model, recording(WORDS[word]))[0] + 128.0) / 256 for word in ("yes", "no", "silence")]
    assert [(x.argmax(), round(x.max(), 3)) for x in scores] == [(9, 0.996), (1, 0.836), (10, 0.906)]


@pytest.mark.parametrize(("arithmetic", "bound"), [("float", 1e-5), ("fixed", 1e-4)])
def test_mlperf_sww_is_near_kaldi(arithmetic, bound):
    sound = recording("marvin/short_wav_easy10s.wav")
    emphasised = (sound - 31 / 32 * np.append(0, sound[:-1])) / 32768
    powers = kaldi_bands(emphasised, 1024, 512, "hamming", 0, 8000, power=True) / 1024
    wanted = np.clip((10 * np.log10(np.maximum(powers, 1e-30)) + 52) / 64, 0, 1)
    assert np.abs(compute_features(sound, "mlperf-sww", arithmetic=arithmetic) - wanted).max() < bound


def test_mlperf_sww_gives_its_known_scores_on_a_clip_and_as_a_stream():
    model = chained("mlperf_sww_int8.tflite", frontend="mlperf-sww")
    assert played(model, recording("marvin/marvin_617de221_0.wav"))[0][0, 0] == 127
    model = chained("mlperf_sww_int8.tflite", frontend="mlperf-sww", stream=1)
    scores = played(model, recording("marvin/short_wav_easy10s.wav"))[0][model.signal.warm_up :, 0, 0]
    loud = np.flatnonzero(scores > -104)
    words = np.split(loud, np.flatnonzero(np.diff(loud) > 16) + 1)
    assert [scores[each].max() for each in words] == [127, 115, 104]


def slaney_bands(count, size, rate):
    """From the Auditory Toolbox's definition: 200/3 Hz a mel up to 1 kHz, then 27 mels to 6.4 kHz."""
    mels = np.linspace(0, 15 + 27 * np.log(rate / 2000) / np.log(6.4), count + 2)
    low, middle, high = (
        np.where(x < 15, x * 200 / 3, 1000 * 6.4 ** ((x - 15) / 27))[:, None]
        for x in (mels[:-2], mels[1:-1], mels[2:])
    )
    bins = np.arange(size // 2 + 1) * rate / size
    slopes = np.minimum((bins - low) / (middle - low), (high - bins) / (high - middle))
    return np.maximum(slopes, 0) * 2 / (high - low)


@pytest.mark.parametrize(("arithmetic", "decibels"), [("float", 1e-3), ("fixed", 0.1)])
def test_mlperf_ad_is_near_scipys_spectrogram(arithmetic, decibels):
    for sound in map(recording, WORDS.values()):
        transform = ShortTimeFFT(get_window("hann", 1024), 512, 16000)
        powers = transform.spectrogram(sound / 32768, p0=0, p1=32)
        wanted = 10 * np.log10(slaney_bands(128, 1024, 16000) @ powers + 2.220446e-16).T
        stacked = np.hstack([wanted[age : age + 28] for age in range(5)])
        assert np.abs(compute_features(sound, "mlperf-ad", arithmetic=arithmetic) - stacked).max() < decibels


def test_mlperf_ad_gives_its_known_score():
    model = chained("mlperf_ad01_int8.tflite", frontend="mlperf-ad")
    scores = played(model, np.tile(recording(WORDS["noise"]), 10))[model.anomaly_output]
    assert scores[54:250].mean() == pytest.approx(37.8, abs=0.1)


def test_letter_case_and_dashes_do_not_matter(tmp_path):
    text = PRESETS["mlperf-sww"].read_text()
    typed = re.sub(r'"(?!1s)[a-z-]+"', lambda word: word[0].title(), text).replace(
        "sample_rate", "Sample-Rate"
    )
    (path := tmp_path / "typed.toml").write_text(typed.replace("[[stage]]", "[[Stage]]"))
    ours, clean = read_front_end(str(path)), read_front_end("mlperf-sww")
    assert (ours.stages.stages, ours.stages.sample_rate, ours.rule) == (
        clean.stages.stages,
        16000,
        clean.rule,
    )
    for changed, cause in (
        (text.replace("clip =", "CLIP = 1\nclip ="), "there is no key 'CLIP'"),
        (text.replace("format = 1", 'format = "1"'), "format cannot be '1'"),
    ):
        path.write_text(changed)
        with pytest.raises(InputError, match=cause):
            read_front_end(str(path))
