"""What is needed of boards even where pydantic, which is slow to import, is not."""

import re
from pathlib import Path

FOLDER = Path(__file__).parent


def parse_size(size: object) -> object:
    """Bytes from text such as "48K", "1.5 MiB" or "0x4000". As in data sheets, K is 1024."""
    if not isinstance(size, str):
        return size
    spelled = size.strip().lower()
    if re.fullmatch(r"0x[0-9a-f]+", spelled):
        return int(spelled, 16)
    if found := re.fullmatch(r"(\d{1,10}(?:\.\d+)?) *(?:([km])i?)?b?", spelled):
        return int(float(found[1]) * {None: 1, "k": 1 << 10, "m": 1 << 20}[found[2]])
    raise ValueError(f'{size!r} is not a size such as 16384, "16K" or "1M"')
