"""The times of events, as people and their tools write them."""

import pytest

from tinykiln.errors import InputError
from tinykiln.formats.samples.audio_file import AudioFile
from tinykiln.formats.samples.event_labels import find_marks

EVENTS = [((1.5, 2.25), "okay nabu"), ((64.0, 65.5), "okay nabu")]
AUDACITY = "1.500000\t2.250000\tokay nabu\n64.000000\t65.500000\tokay nabu\n"
TABLE = "file,start,end,label\ntalk.wav,1.5,2.25,okay nabu\ntalk.wav,64,65.5,okay nabu\n"
FORMS = {
    "audacity": ("talk.txt", AUDACITY),
    "decimal commas": ("talk.txt", AUDACITY.replace(".", ",")),
    "spaces": ("talk.txt", AUDACITY.replace("\t", " ")),
    "heading": ("talk.txt", "Kitchen, in March\n\n" + AUDACITY),
    "frequencies": ("talk.txt", AUDACITY.replace("\n", "\n\\\t100.0\t4000.0\n")),
    "named labels": ("Talk_labels.txt", AUDACITY.replace("\n", "\r\n\r\n")),
    "table": ("events.csv", TABLE),
    "semicolons": ("events.csv", TABLE.replace(",", ";").replace(".5", ",5").replace(".25", ",25")),
    "title": ("events.csv", "Kitchen, March\n\n" + TABLE.replace("talk.wav", "C:\\audio\\TALK.WAV")),
    "no header": ("events.csv", TABLE.partition("\n")[2]),
    "dcase": (
        "meta.tsv",
        "filename\tonset\toffset\tevent_label\n" + TABLE.partition("\n")[2].replace(",", "\t"),
    ),
    "durations": ("talk.csv", "Label,Start (ms),Duration (ms)\nokay nabu,1500,750\nokay nabu,64000,1500\n"),
    "samples": ("talk.csv", "start_sample,end_sample,word\n12000,18000,okay nabu\n512000,524000,okay nabu\n"),
    "clock": ("talk.csv", "start,end,label\n0:01.5,0:02.25,okay nabu\n00:01:04,00:01:05.5,okay nabu\n"),
}
FAULTS = {
    "past the end": ("talk.txt", "1\t2\tx\n99\t101\tx\n", r"line 2.*talk\.wav ends at 100\.000 s"),
    "backwards": ("talk.txt", "3\t2\tx\n", "line 1: the event runs from 3 s to 2 s"),
    "negative": ("talk.txt", "-1\t2\tx\n", "line 1: the event runs from -1 s"),
    "no time": ("talk.csv", "start,end\n1,soon\n", "line 2: the end is 'soon'"),
    "transcript": ("talk.txt", "okay nabu\n", "line 1: the start is 'okay nabu'"),
    "other file": ("events.csv", TABLE + "walk.wav,1,2,x\n", "line 4 is for 'walk.wav'"),
    "broken json": ("a.json", '[{"detection_windows": 3}]', "entry 1 is not"),
    "json syntax": ("a.json", '[{"detection_windows": [],\n}]', "not valid JSON.*line 2"),
}


def marks(folder, name, text, encoding="utf-8", *, chosen=False):
    (path := folder / name).write_bytes(text.encode(encoding))
    audio = [AudioFile(folder / each, 8000, 1, 800_000) for each in ("talk.wav", "quiet.wav")]
    found = find_marks(audio, [path], path if chosen else None)
    return {file.name: [(each.times, each.label) for each in own] for file, own in found.items()}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_events(tmp_path, form, encoding):
    assert marks(tmp_path, *FORMS[form], encoding) == {"talk.wav": EVENTS}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_line_is_named(tmp_path, fault):
    name, text, words = FAULTS[fault]
    with pytest.raises(InputError, match=words) as caught:
        marks(tmp_path, name, text)
    assert name in caught.value.message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_mlperfs_windows_are_read(tmp_path, encoding):
    text = '[{"wav_file": "talk.wav", "detection_windows": [[1, 1.6]]}]'
    assert marks(tmp_path, "test.json", text, encoding) == {"talk.wav": [((1, 1.6), "")]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("quiet.txt", ""),
        ("quiet.txt", "\r\n"),
        ("quiet.csv", "start,end\n"),
        ("a.csv", "file,start\nquiet,\n"),
    ],
)
def test_a_recording_can_be_labelled_as_having_no_events(tmp_path, name, text):
    assert marks(tmp_path, name, text) == {"quiet.wav": []}


@pytest.mark.parametrize("header", ["", "file,label\n", "Clips, in March\n\nFile Name,Class\n"])
@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("label", ["yes", "room 2", "café"])
def test_a_table_of_clips_is_read_whatever_its_labels_look_like(tmp_path, header, separator, label):
    text = f"{header}talk.wav,{label}\nquiet.wav,no\n".replace(",", separator)
    assert marks(tmp_path, "a.csv", text) == {"talk.wav": [(None, label)], "quiet.wav": [(None, "no")]}


def test_a_last_line_with_no_label_does_not_hide_the_table(tmp_path):
    found = marks(tmp_path, "a.csv", "file,label\ntalk.wav,yes\nquiet.wav\n")
    assert found == {"talk.wav": [(None, "yes")], "quiet.wav": []}


def test_a_table_that_cannot_be_read_whole_is_refused_and_not_passed_over(tmp_path):
    with pytest.raises(InputError, match="quote that is not closed"):
        marks(tmp_path, "a.csv", TABLE + 'talk.wav,1,2,"x\n' + "y" * 200_000)


def test_notes_are_not_labels(tmp_path):
    assert marks(tmp_path, "pairs.csv", "talk.wav,quiet.wav\n") == {}
    assert marks(tmp_path, "README.txt", "Recorded in 2 rooms, 3 m away.\n") == {}


def test_a_chosen_table_may_cover_more_recordings(tmp_path):
    assert marks(tmp_path, "all.csv", TABLE + "walk.wav,1,2,x\n", chosen=True) == {"talk.wav": EVENTS}
