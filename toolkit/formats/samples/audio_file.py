"""WAV and FLAC files, read in blocks at the rate that is wanted. Raw values run from -1 to 1."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tinykiln.errors import InputError
from tinykiln.formats import limits
from tinykiln.graph import Array

FORMATS = {".wav": ("WAV", "WAVEX", "RF64"), ".wave": ("WAV", "WAVEX", "RF64"), ".flac": ("FLAC",)}
"""With libsndfile's names for what each may hold."""
OTHER_AUDIO = (".aac", ".aif", ".aiff", ".m4a", ".mp3", ".ogg", ".opus", ".webm", ".wma")
_BLOCK_VALUES = 2**17
_UNKNOWN_SIZE = 0xFFFF_FFFF
_PIPED_SIZES = range(0x7FFF_E000, 0x8000_0001)
"""What recorders put in a header when they cannot go back to it."""
_MOST_CHUNKS = 10_000
"""That are searched for the samples. Every eight zeros of a wiped file look like one."""
_UNKNOWN_FRAMES = 2**63 - 1
_AGAIN = "Copy, download or export it again, or remove it."


@dataclass(frozen=True, slots=True)
class AudioFile:
    path: Path
    sample_rate: int
    channels: int
    frames: int

    @property
    def seconds(self) -> float:
        return self.frames / self.sample_rate

    def frames_at(self, sample_rate: float) -> int:
        return max(1, round(self.frames * sample_rate / self.sample_rate))

    def read(self, sample_rate: float, channels: int) -> Iterator[Array]:
        """Blocks of [frames, channels]. One channel is the mean of the file's."""
        blocks = (
            x if x.shape[1] == channels else x.mean(axis=1, keepdims=True) for x in self._blocks(sample_rate)
        )
        if sample_rate == self.sample_rate:
            yield from blocks
            return
        import soxr

        resampler = soxr.ResampleStream(self.sample_rate, sample_rate, channels, "float32", "HQ")
        yield from map(resampler.resample_chunk, blocks)
        yield resampler.resample_chunk(np.zeros((0, channels), np.float32), last=True)

    def _blocks(self, sample_rate: float) -> Iterator[Array]:
        size, done = max(1, int(_BLOCK_VALUES / self.channels / max(1, sample_rate / self.sample_rate))), 0
        with _opened(self.path, "it is cut short or damaged") as sound:
            while done < self.frames:
                block = sound.read(min(size, self.frames - done), "float32", always_2d=True)
                if not len(block):
                    raise _cut_short(f"{self.seconds:,.3f} s", f"{done / self.sample_rate:,.3f} s")
                if not np.isfinite(block).all():
                    when = (done + np.isfinite(block).all(axis=1).argmin()) / self.sample_rate
                    raise InputError(
                        f"it holds NaN or infinity at {when:,.3f} s", "Correct or remove that file."
                    )
                done += len(block)
                yield block


def open_audio(path: Path) -> AudioFile:
    """Only the header is read."""
    with path.open("rb") as file:
        _check_riff(file, path.stat().st_size)
    suffix = path.suffix.lower()
    with _opened(path, f"this is not an intact {FORMATS[suffix][0]} file") as sound:
        if sound.format not in FORMATS[suffix]:
            proper = next((each for each, held in FORMATS.items() if sound.format in held), None)
            raise InputError(
                f"it is named {suffix}, but it holds {sound.format} audio",
                f"Rename it to {proper}." if proper else "Convert it to WAV or FLAC.",
            )
        audio = AudioFile(path, sound.samplerate, sound.channels, sound.frames)
    if audio.frames == _UNKNOWN_FRAMES:
        raise InputError("its header gives no length, as when it is empty or was written to a pipe", _AGAIN)
    if not audio.frames:
        raise InputError("it is empty: its header counts no samples", _AGAIN)
    limits.enforce(
        int(audio.seconds),
        limits.AUDIO_SECONDS,
        "seconds of audio",
        "Split it, or correct the sample rate in its header.",
    )
    return audio


@contextmanager
def _opened(path: Path, fault: str) -> Iterator[Any]:
    import soundfile

    try:
        with path.open("rb") as file, soundfile.SoundFile(file.fileno(), closefd=False) as sound:
            yield sound
    except soundfile.SoundFileError:
        raise InputError(fault, _AGAIN) from None


def _check_riff(file: BinaryIO, size: int) -> None:
    """libsndfile reads as much of a WAV file as there is, and says nothing of the rest."""
    start = file.read(12)
    if start[:4] not in (b"RIFF", b"RIFX", b"RF64") or start[8:] != b"WAVE":
        return
    chunk, long_size = struct.Struct(">4sI" if start[:4] == b"RIFX" else "<4sI"), None
    for _ in range(_MOST_CHUNKS):
        if len(header := file.read(chunk.size)) < chunk.size:
            return
        (name, length), at = chunk.unpack(header), file.tell()
        if name == b"ds64":
            long_size = int.from_bytes(file.read(16)[8:], "little")
        elif name == b"data":
            promised = long_size if length == _UNKNOWN_SIZE else None if length in _PIPED_SIZES else length
            if promised is not None and promised > size - at:
                raise _cut_short(f"{promised:,} bytes of samples", f"{size - at:,}")
            return
        file.seek(at + length + length % 2)


def _cut_short(promised: str, held: str) -> InputError:
    return InputError(f"it is truncated: its header promises {promised}, and it holds {held}", _AGAIN)
