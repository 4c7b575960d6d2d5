"""The files of the drop-in folder and of each package, by their paths in the output folder.

Each function is also given the sources of the NPU's driver, which are empty for a library that calls none,
and a package those of the agent, if that was asked for.
"""

import io
import zipfile
from collections.abc import Callable

from tinykiln.targets.backends.arm.requirements import cores_that_run
from tinykiln.targets.export.templates import render
from tinykiln.targets.library import Library

Files = dict[str, bytes]
PACKAGE_VERSION = "1.0.0"
NPU_DRIVER = "tinykiln_npu"


def is_starter(path: str) -> bool:
    """Whether the file is the user's to edit, and the library works whatever it holds."""
    return path == "CMakeLists.txt" or bool({"examples", "samples"} & set(path.split("/")[:-1]))


def _filled(template: str, library: Library, agent: bool = False) -> bytes:
    cores, npu = cores_that_run(library), library.npu if library.npu and library.npu.regions else None
    values = {"version": PACKAGE_VERSION, "cores": cores, "npu": npu, "agent": agent}
    return render(__package__, template, library, None, **values).encode()


def _under(folder: str, files: Files) -> Files:
    return {f"{folder}/{path}": data for path, data in files.items()}


def drop_in(library: Library, driver: Files) -> Files:
    return (
        library.files
        | driver
        | {
            f"{library.name}.cmake": _filled("target.cmake.j2", library),
            "CMakeLists.txt": _filled("folder.cmake.j2", library),
            f"examples/{library.name}/main.c": _filled("main.c.j2", library),
        }
    )


def _zephyr(library: Library, driver: Files, agent: Files) -> Files:
    module = (
        library.files
        | driver
        | agent
        | {
            "zephyr/module.yml": _filled("zephyr/module.yml.j2", library),
            "zephyr/Kconfig": _filled("zephyr/Kconfig.j2", library, bool(agent)),
            "zephyr/CMakeLists.txt": _filled("zephyr/module.cmake.j2", library, bool(agent)),
            "samples/run/CMakeLists.txt": _filled("zephyr/sample.cmake.j2", library),
            "samples/run/prj.conf": _filled("zephyr/prj.conf.j2", library),
            "samples/run/src/main.c": _filled("main.c.j2", library),
        }
    )
    return _under(f"zephyr/{library.name}", module)


def _arduino(library: Library, driver: Files, agent: Files) -> Files:
    """The builder looks for the archive under the board's own core, so each that can run it has a copy.

    It builds every source of every library, so the driver that models share is a library of its own.
    """
    name = library.name
    files = {
        "library.properties": _filled("arduino/library.properties.j2", library),
        f"src/{name}.h": library.header.encode(),
        f"examples/{name}_run/{name}_run.ino": _filled("arduino/sketch.ino.j2", library),
        **{f"src/{cpu.name}/lib{name}.a": library.archive for cpu in cores_that_run(library)},
    }
    if agent:
        files |= _under("src", agent)
        files[f"examples/{name}_agent/{name}_agent.ino"] = _filled("arduino/agent.ino.j2", library)
    if driver:
        driver = _under("src", driver) | {
            "library.properties": _filled("arduino/driver.properties.j2", library)
        }
    return _under(f"arduino/{name}", files) | _under(f"arduino/{NPU_DRIVER}", driver)


def _cmsis_pack(library: Library, driver: Files, agent: Files) -> Files:
    pack = f"tinykiln.{library.name}"
    files = (
        library.files
        | driver
        | agent
        | {
            f"{pack}.pdsc": _filled("pack.pdsc.j2", library, bool(agent)),
            "templates/main.c": _filled("main.c.j2", library),
        }
    )
    zipped = io.BytesIO()
    with zipfile.ZipFile(zipped, "w") as archive:
        for path, data in files.items():
            entry = zipfile.ZipInfo(path)  # dated 1980, and stored: zlib's output varies with its version
            entry.create_system, entry.external_attr = 3, 0o100644 << 16
            archive.writestr(entry, data)
    return _under(f"cmsis-pack/{library.name}", files | {f"{pack}.{PACKAGE_VERSION}.pack": zipped.getvalue()})


def _esp_idf(library: Library, driver: Files, agent: Files) -> Files:
    name = library.name
    files = {
        "CMakeLists.txt": _filled("esp-idf/component.cmake.j2", library),
        "idf_component.yml": _filled("esp-idf/component.yml.j2", library),
        f"include/{name}.h": library.header.encode(),
        f"{name}.c": library.archive,
    }
    return _under(f"esp-idf/{name}", files)


def suits(package: str, library: Library) -> bool:
    """ESP-IDF builds portable C, and the others link an archive for a Cortex-M."""
    return (package == "esp-idf") == library.is_portable


PACKAGES: dict[str, Callable[[Library, Files, Files], Files]] = {
    "zephyr": _zephyr,
    "arduino": _arduino,
    "cmsis-pack": _cmsis_pack,
    "esp-idf": _esp_idf,
}
"""Each writes only under KIND/NAME, and KIND/tinykiln_npu."""
