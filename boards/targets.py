"""pyOCD's targets, built in or from a CMSIS pack, looked up without a probe."""

import difflib
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from elftools.elf.elffile import ELFFile
from pyocd.core.exceptions import TargetSupportError
from pyocd.core.session import Session
from pyocd.core.soc_target import SoCTarget
from pyocd.probe.debug_probe import DebugProbe
from pyocd.target import TARGET, normalise_target_type_name
from pyocd.target.pack.cmsis_pack import CmsisPack
from pyocd.target.pack.pack_target import PackTargets

from tinykiln.errors import InputError

OPTIONS = {
    "no_config": True,
    "user_script": os.devnull,  # or pyOCD would run any pyocd_user.py in the current folder
    "hide_programming_progress": True,
    "chip_erase": "sector",
}
LARGEST_DESCRIPTION = 64 << 20
LARGEST_ALGORITHM = 8 << 20
PACK_REMEDY = "Give the vendor's device family pack: a .pack file, or the folder that it unzips to."

logging.getLogger("pyocd").addHandler(logging.NullHandler())


class UnknownChipError(InputError):
    """pyOCD has no target of that name."""


def new_session(
    probe: DebugProbe | None, target: str | None = None, pack: Path | None = None, **options: object
) -> Session:
    options = OPTIONS | {"project_dir": str(Path.cwd())} | options
    if target is None:
        return Session(probe, options=options)
    name = normalise_target_type_name(target.strip())
    try:
        with _only_from(pack, name):
            return Session(probe, options=options | {"target_override": name})
    except TargetSupportError:
        close = difflib.get_close_matches(name, TARGET, n=3, cutoff=0.75)
        guess = f"Did you mean {' or '.join(close)}? " if close else ""
        raise UnknownChipError(
            f"pyOCD does not know the target {target!r}.",
            f"{guess}If it is not in `pyocd list --targets`, run `pyocd pack install {name}`, or give its "
            "CMSIS pack with --pack.",
        ) from None


def find_target(name: str, pack: Path | None = None) -> SoCTarget:
    return new_session(DebugProbe(), name, pack).board.target


@contextmanager
def _only_from(pack: Path | None, name: str) -> Iterator[None]:
    """pyOCD's table is global and keeps its first entry for a name, so one pack would outlast the next."""
    if pack is None:
        yield
        return
    before = TARGET.pop(name, None)
    try:
        _register(pack, name)
        yield
    finally:
        TARGET.pop(name, None)
        TARGET.update({name: before} if before else {})


def _register(pack: Path, name: str) -> None:
    try:
        _check_size(pack)
        devices = {normalise_target_type_name(each.part_number): each for each in _Pack(pack).devices}
        if name in devices:
            PackTargets.populate_device(devices[name])
            devices[name].memory_map  # noqa: B018 (it reads the flash algorithms)
    except InputError:
        raise
    except Exception as error:  # pyOCD lets through whatever its ZIP, XML and ELF readers raise
        cause = getattr(error, "strerror", None) or str(error).rstrip(".") or type(error).__name__
        raise InputError(f"Cannot read the pack {pack}: {cause}.", PACK_REMEDY) from None
    if name not in devices:
        close = difflib.get_close_matches(name, devices, n=8, cutoff=0)
        remedy = f"The closest names are {', '.join(close)}." if close else PACK_REMEDY
        raise InputError(f"The pack {pack} has no chip named {name!r}.", remedy)


def _check_size(pack: Path) -> None:
    import zipfile

    if zipfile.is_zipfile(pack):
        with zipfile.ZipFile(pack) as archive:
            sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
    else:
        files = pack.rglob("*") if any(pack.glob("*.pdsc")) else ()
        sizes = {path.name: path.stat().st_size for path in files if path.is_file()}
    for name, size in sizes.items():
        if name.lower().endswith((".pdsc", ".svd", ".xml", ".flm")) and size > LARGEST_DESCRIPTION:
            message = f"{name} in {pack} has {size:,} bytes, and the limit is {LARGEST_DESCRIPTION:,}."
            raise InputError(message, PACK_REMEDY)


class _Pack(CmsisPack):  # type: ignore[misc]
    def get_file(self, filename: str) -> IO[bytes]:
        """pyOCD lays a flash algorithm out in memory, however far a damaged one says that it reaches."""
        file: IO[bytes] = super().get_file(filename)
        if file.read(4) == b"\x7fELF":
            sections = (x for x in ELFFile(file).iter_sections() if x.name in ("PrgCode", "PrgData"))
            if (size := max((x["sh_addr"] + x["sh_size"] for x in sections), default=0)) > LARGEST_ALGORITHM:
                raise ValueError(
                    f"{filename} takes {size:,} bytes of RAM, and the limit is {LARGEST_ALGORITHM:,}"
                )
        file.seek(0)
        return file
