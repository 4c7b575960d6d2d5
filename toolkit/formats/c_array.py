"""A TFLite model as C source, the form in which TensorFlow Lite Micro projects keep theirs."""

import re

from tinykiln.errors import InputError
from tinykiln.formats.files import NOT_ASCII

_COMMENT_OR_STRING = re.compile(rb'//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:[^"\\\n]|\\.)*+"?', re.DOTALL)
_DIRECTIVE = re.compile(rb"^[ \t]*#[^\n]*", re.MULTILINE)
_LIST = re.compile(rb"(?:\A|\{)([^{};=]*+)(\}|\Z)?")
_NAME = re.compile(rb"(\w+)\s*\[[^][]*\][^][]*\Z")
_INTEGER = re.compile(rb"([-+]?)(0x[0-9a-f]{1,8}|0[0-7]{0,11}|[1-9][0-9]{0,9})u?", re.IGNORECASE)
_AGAIN = "Write it again with `xxd -i model.tflite`, or give the .tflite file."
_BLANK = b" \t\n\\"
_LONGEST_DECLARATION = 300


def model_in(source: bytes) -> bytes | None:
    """The bytes of the array that holds a model. None if there is no such array."""
    # Only ASCII counts, so this also serves the UTF-16 that PowerShell's `>` writes.
    text = source.translate(None, NOT_ASCII).replace(b"\r", b"\n")
    text = _DIRECTIVE.sub(b"", _COMMENT_OR_STRING.sub(b" ", text))
    found = [each for each in _LIST.finditer(text) if _is_model(each[1])]
    if not found:
        return None
    if len({each[1].strip() for each in found}) > 1:
        names = ", ".join(_name(text, each.start()) for each in found[:8])
        raise InputError(f"it holds {len(found)} models: {names}", "Put the one to use in a file of its own.")
    if found[0][0].startswith(b"{") and found[0][2] != b"}":
        raise InputError("its array has no closing brace, so the file may be cut short", _AGAIN)
    words = found[0][1].rstrip(_BLANK + b",").split(b",")
    values = {word: _byte(word) for word in dict.fromkeys(words)}
    for word in (word for word, value in values.items() if value is None):
        shown = word.strip()[:20].decode()
        raise InputError(
            f"entry {words.index(word):,} of its array is {shown!r}, which is not a byte", _AGAIN
        )
    return bytes(values[word] or 0 for word in words)


def _is_model(entries: bytes) -> bool:
    return [_byte(word) for word in entries.split(b",", 8)[4:8]] == list(b"TFL3")


def _byte(word: bytes) -> int | None:
    """An array of `char` may hold negative numbers."""
    if not (number := _INTEGER.fullmatch(word.strip(_BLANK))):
        return None
    base = 16 if number[2][:2].lower() == b"0x" else 8 if number[2].startswith(b"0") else 10
    value = int(number[1] + number[2], base)
    return value % 256 if -128 <= value < 256 else None


def _name(text: bytes, brace: int) -> str:
    declared = _NAME.search(text[max(0, brace - _LONGEST_DECLARATION) : brace])
    return declared[1].decode() if declared else "one with no name"
