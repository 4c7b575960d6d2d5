"""A board or rack file that is past a limit, or is no file, is refused."""

import os

import pytest

from tinykiln.boards import find_board
from tinykiln.errors import InputError
from tinykiln.testing.rack import choose_units

READERS = {"board": find_board, "rack": lambda path: choose_units([], [], path)}


@pytest.mark.parametrize("kind", READERS)
@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("a = " + "[" * 5000, "deep"),
        ("format = " + "[" * 200 + "]" * 200, "deep"),
        ("a . 'b'." * 20_000 + "c = 1", "deep"),
        ("#" * 2**20, "bytes"),
        ("format = 1" + "0" * 5000, "not valid TOML"),
    ],
    ids=["unclosed", "lists", "keys", "size", "digits"],
)
def test_a_file_past_a_limit(tmp_path, kind, text, named):
    (tmp_path / "board.toml").write_text(text)
    with pytest.raises(InputError, match=named):
        READERS[kind](tmp_path / "board.toml")


@pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")
def test_a_path_that_leads_to_no_file(tmp_path):
    os.mkfifo(tmp_path / "pipe.toml")
    (tmp_path / "board.toml").symlink_to("board.toml")
    for path in (tmp_path / "pipe.toml", tmp_path / "board.toml", "~nobody-at-all/board.toml", "\0.toml"):
        with pytest.raises(InputError):
            find_board(path)
