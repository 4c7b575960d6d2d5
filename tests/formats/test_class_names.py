"""The files in which people and their tools list a model's classes."""

import json

import pytest

from tinykiln.errors import InputError
from tinykiln.flows.options.parsers import labels

NAMES = ("café", "tabby cat", "room 2")
FORMS = {
    "lines.txt": "café\r\ntabby cat\r\n\r\nroom 2\r\n",
    "numbered.txt": "0 café\n1 tabby cat\n2 room 2\n",
    "one line.txt": "café, tabby cat, room 2\n",
    "header.csv": "index,name\n0,café\n1,tabby cat\n2,room 2\n",
    "title.csv": "Our classes\nVersion,3\n\nindex,name\n0.0,café\n1.0,tabby cat\n2.0,room 2\n",
    "yamnet.csv": "index,mid,display_name\n0,/m/09,café\n1,/m/0y,tabby cat\n2,/m/01,room 2\n",
    "one column.csv": "Label\ncafé\ntabby cat\nroom 2\n",
    "quoted.csv": '"0","café"\n"1","tabby cat"\n"2","room 2"\n',
    "empty column.csv": "café;\ntabby cat;\nroom 2;\n;\n",
    "sorted by name.tsv": "name\tid\ncafé\t0\nroom 2\t2\ntabby cat\t1\n",
    "list.json": json.dumps(NAMES, indent=1),
    "keras.json": json.dumps({name: NAMES.index(name) for name in sorted(NAMES)}),
    "id2label.json": json.dumps(dict(enumerate(NAMES))),
    "json.txt": json.dumps(dict(enumerate(NAMES)), indent=1),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_same_names(tmp_path, name, encoding):
    (tmp_path / name).write_bytes(FORMS[name].encode(encoding))
    assert labels(tmp_path / name, "--labels") == NAMES


@pytest.mark.parametrize(
    "names", [("0", "1", "2"), ("digit 0", "digit 1"), ("none", "1 finger", "2 fingers")]
)
def test_a_number_may_be_part_of_a_name(tmp_path, names):
    (tmp_path / "labels.txt").write_text("\n".join(names))
    assert labels(tmp_path / "labels.txt", "--labels") == names


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('["no", "yes",]', "not valid JSON"),
        ('// classes\n["no", "yes"]', "not valid JSON"),
        ('{"no": 1, "yes": 2}', "numbers from 0"),
        ('{"labels": ["no", "yes"]}', "neither a list of names"),
        (r'["\ud800", "yes"]', "not valid JSON"),
        ("[]", "neither a list of names"),
    ],
)
def test_other_json_is_refused(tmp_path, text, cause):
    (tmp_path / "labels.json").write_text(text)
    with pytest.raises(InputError, match=f"labels.json: .*{cause}"):
        labels(tmp_path / "labels.json", "--labels")


def test_a_table_with_two_columns_of_names_is_refused(tmp_path):
    (tmp_path / "labels.csv").write_text("0,cat,Katze\n1,dog,Hund\n")
    with pytest.raises(InputError, match="several columns could hold"):
        labels(tmp_path / "labels.csv", "--labels")
