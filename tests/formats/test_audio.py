"""Audio files as samples."""

import wave

import numpy as np
import pytest
import soundfile

from support.sample_models import edges
from tinykiln.errors import InputError
from tinykiln.formats import SampleOptions, open_samples
from tinykiln.formats.samples.options import Intake
from tinykiln.graph import ElementType

RATE = 16_000


def tone(rate, seconds=0.4):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(round(rate * seconds)) / rate)


def opened(path, window=800, *, is_continuous=False, type=ElementType.FLOAT32, **options):
    intake = Intake(RATE, 1, window, is_continuous)
    return open_samples(path, edges(1, window, type=type), SampleOptions(intake=intake, **options))


def heard(samples):
    return np.concatenate([x.ravel() for (x,) in samples])


@pytest.mark.parametrize(
    ("name", "subtype", "rate", "channels", "error"),
    [
        ("a.wav", "PCM_16", 16_000, 1, 1e-4),
        ("a.WAV", "PCM_U8", 8_000, 1, 2e-2),
        ("a.wav", "PCM_24", 44_100, 2, 1e-3),
        ("a.wav", "PCM_32", 96_000, 6, 1e-3),
        ("a.wav", "FLOAT", 48_000, 2, 1e-3),
        ("a.wav", "ULAW", 11_025, 1, 3e-2),
        ("a.flac", "PCM_16", 22_050, 2, 1e-3),
        ("a.flac", "PCM_24", 16_000, 1, 1e-4),
    ],
)
def test_any_rate_depth_and_channel_count_gives_the_same_sound(
    tmp_path, name, subtype, rate, channels, error
):
    gains = np.linspace(0.5, 1.5, channels) if channels > 1 else [1]
    soundfile.write(tmp_path / name, np.outer(tone(rate), gains), rate, subtype)
    got = heard(opened(tmp_path / name))
    assert len(got) == 6400
    np.testing.assert_allclose(got[300:-300], tone(RATE)[300:-300], atol=error)


def test_pcm_reaches_an_int16_input_unchanged(tmp_path):
    pcm = np.random.default_rng(0).permutation(2**16).astype(np.int16)
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(pcm.tobytes())
    samples = opened(tmp_path / "a.wav", 512, is_continuous=True, type=ElementType.INT16)
    np.testing.assert_array_equal(heard(samples), pcm, strict=True)
    np.testing.assert_array_equal(heard(samples.blocks(37)), pcm, strict=True)


@pytest.mark.parametrize("seed", range(12))
def test_windows_are_those_of_the_whole_file(tmp_path, seed):
    rng = np.random.default_rng(seed)
    window, hop, size = (int(each) for each in rng.integers((64, 500, 1), (3000, 9000, 50)))
    sound = rng.uniform(-1, 1, rng.integers(window, 300_000)).astype(np.float32)
    soundfile.write(tmp_path / "a.wav", sound, RATE, "FLOAT")
    blocks = [x[:, 0] for (x,) in opened(tmp_path / "a.wav", window, hop=hop).blocks(size)]
    wanted = [sound[at : at + window] for at in range(0, len(sound) - window + 1, hop)]
    np.testing.assert_array_equal(np.concatenate(blocks), wanted)


def test_a_labelled_clip_is_padded_or_cut_to_its_loudest_part(tmp_path):
    for name, sound in (("long", np.pad(tone(RATE, 0.04), (3000, 5000))), ("short", tone(RATE, 0.01))):
        (tmp_path / name).mkdir()
        soundfile.write(tmp_path / name / "a.wav", sound, RATE, "FLOAT")
    samples = opened(tmp_path)
    long, short = (x.ravel() for (x,) in samples)
    assert (samples.labels.tolist(), samples.label_names) == ([0, 1], ("long", "short"))
    assert long @ long == pytest.approx((tone(RATE, 0.04) ** 2).sum())
    np.testing.assert_allclose(short, np.pad(tone(RATE, 0.01), (0, 640)), atol=1e-7)


def written(path, form=None, seconds=0.5):
    soundfile.write(path, np.random.default_rng(0).uniform(-1, 1, round(RATE * seconds)), RATE, format=form)
    return path.read_bytes()


FAULTS = {
    "no bytes": ("a.wav", lambda path: b"", "empty"),
    "no samples": ("a.wav", lambda path: written(path, seconds=0), "empty"),
    "cut wav": ("a.wav", lambda path: written(path)[:-1001], "truncated"),
    "cut rf64": ("a.wav", lambda path: written(path, "RF64")[:-1001], "truncated"),
    "cut header": ("a.wav", lambda path: written(path)[:30], "not an intact WAV"),
    "cut flac": ("a.flac", lambda path: written(path)[:-3000], "truncated|cut short"),
    "flac as wav": ("a.wav", lambda path: written(path, "FLAC"), "holds FLAC"),
    "wav as flac": ("a.flac", lambda path: written(path, "WAV"), "holds WAV"),
    "ogg as wav": ("a.wav", lambda path: written(path, "OGG"), "holds OGG"),
    "a page": ("a.wav", lambda path: b"<html>404</html>" * 9, "not an intact WAV"),
    "mp3": ("a.mp3", lambda path: b"ID3", "not read from .mp3"),
}


@pytest.mark.parametrize("in_folder", [False, True])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_file_is_named(tmp_path, fault, in_folder):
    name, make, words = FAULTS[fault]
    written(tmp_path / "0.wav")
    (tmp_path / name).write_bytes(make(tmp_path / name))
    with pytest.raises(InputError, match=words) as caught:
        opened(tmp_path if in_folder else tmp_path / name).check()
    assert str(tmp_path / name) in caught.value.message


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_a_file_that_is_cut_anywhere_is_refused(tmp_path, name):
    whole = written(tmp_path / name)
    for length in [*range(0, 100, 3), *np.linspace(100, len(whole) - 1, 30, dtype=int)]:
        (tmp_path / name).write_bytes(whole[:length])
        with pytest.raises(InputError, match=name):
            opened(tmp_path / name).check()


def test_a_recorder_that_could_not_finish_its_header_is_read(tmp_path):
    whole = written(tmp_path / "a.wav")
    (tmp_path / "b.wav").write_bytes(whole[:40] + b"\xff" * 4 + whole[44:])
    np.testing.assert_array_equal(heard(opened(tmp_path / "b.wav")), heard(opened(tmp_path / "a.wav")))


@pytest.mark.parametrize("name", ["talk.txt", "TALK.TXT", "talk.wav.txt", "talk_labels.csv"])
def test_the_labels_beside_a_lone_file_are_found(tmp_path, name):
    written(tmp_path / "talk.wav")
    (tmp_path / name).write_text("0.1\t0.2\tword\n")
    (tmp_path / "talk2.txt").write_text("0.3\t0.4\tword\n")
    assert [each.times for each in opened(tmp_path / "talk.wav").played[0].marks] == [(0.1, 0.2)]


def test_nan_is_refused(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.append(tone(RATE), np.nan), RATE, "FLOAT")
    with pytest.raises(InputError, match=r"a\.wav.*NaN or infinity at 0\.400 s"):
        opened(tmp_path / "a.wav").check()


def test_a_model_of_features_asks_for_a_front_end(tmp_path):
    written(tmp_path / "a.wav")
    with pytest.raises(InputError, match=r"holds 1 \.wav file") as caught:
        open_samples(tmp_path, edges(1, 49, 40))
    assert "--frontend" in caught.value.remedy
