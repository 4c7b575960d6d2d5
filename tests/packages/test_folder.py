"""The output folder: its manifest, its packages, and the files that are not ours."""

import json
import re
import shutil
import zipfile
from xml.etree import ElementTree

import pytest

import tinykiln
from support.application import STRICT, call
from support.example import MODEL, run_json
from support.options import CORTEX_M_PACKAGES, build_options, recorded
from tinykiln.errors import InputError
from tinykiln.flows.build import build_library
from tinykiln.flows.folder.export import plan_export
from tinykiln.formats import load_model
from tinykiln.targets.packages.manifest import read_library, read_manifest, sha256


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def compile_to(folder, name="kws", cpu="cortex-m4", **options):
    return tinykiln.compile_model(MODEL, output=folder, cpu=cpu, name=name, **options)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    compile_to(folder, package=CORTEX_M_PACKAGES, self_test=True)
    return folder


@pytest.fixture
def folder(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "out")


def test_the_folder_gives_back_the_library(tmp_path):
    options = {"input_layout": "bhwc", "io": "float", "max_ram": "40K"}
    library = build_library(load_model(MODEL), build_options("cortex-m55", options))
    (labels := tmp_path / "labels.txt").write_text("\n".join("abcdefghij"))
    given = recorded({**options, "labels": labels, "calibration": tmp_path})
    plan_export(tmp_path, library, MODEL, given, {}).write({})
    assert read_library(tmp_path) == library
    manifest = read_manifest(tmp_path)
    assert manifest.options == options | {"labels": list("abcdefghij")}
    assert (manifest.model.file, manifest.model.sha256) == (MODEL.name, sha256(MODEL.read_bytes()))


@pytest.mark.slow
def test_the_same_input_gives_the_same_bytes(exported, tmp_path, capfd, no_cache):
    flags = [
        "--cpu",
        "m4",
        "--name",
        "kws",
        "--self-test",
        "--package",
        "Arduino,zephyr",
        "--package",
        "cmsis-pack",
    ]
    assert run_json(capfd, "compile", MODEL, *flags, "-o", tmp_path)[0] == 0
    assert contents(tmp_path) == contents(exported)


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("kws.json", lambda data: data[:-20], "damaged"),
        ("kws.json", lambda data: b"", "empty"),
        ("kws.json", lambda data: b"[]", "not the manifest"),
        ("kws.json", lambda data: data.replace(b'"format": 1', b'"format": 3'), "format 3.*\nUpgrade"),
        ("kws.json", lambda data: data.replace(b'"stack"', b'"stuck"'), "damaged at sizes.stack"),
        ("kws.json", lambda data: data.replace(b'"kws.h"', b'"zephyr/../../kws.h"'), "damaged at files"),
        ("kws.h", lambda data: data + b" ", "kws.h: the file has changed"),
        ("libkws.a", lambda data: data[:-1], "libkws.a: the file has changed"),
    ],
)
def test_damage_is_named(folder, file, damage, message):
    (folder / file).write_bytes(damage((folder / file).read_bytes()))
    with pytest.raises(InputError, match=message):
        read_library(folder)


def test_windows_line_ends_are_no_damage(exported, folder):
    for path in (folder / "kws.h", folder / "kws.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert read_library(folder) == read_library(exported)


def test_two_libraries_share_a_folder(exported, folder):
    compile_to(folder, "wake", "cortex-m0", package=CORTEX_M_PACKAGES)
    assert contents(exported).items() < contents(folder).items()
    assert read_library(folder, "wake").cpu.name == "cortex-m0"
    with pytest.raises(InputError, match=r"several libraries\.\n.*kws, wake"):
        read_library(folder)
    with pytest.raises(InputError, match="holds a library named 'kws'"):
        compile_to(folder, "KWS")


def test_two_quantized_models_of_one_file_name_are_both_kept(exported, tmp_path):
    plan_export(tmp_path, read_library(exported), MODEL, {}, {"q.tflite": b"first"}).write({})
    other = build_library(load_model(MODEL), build_options("cortex-m0", {"name": "wake"}))
    plan_export(tmp_path, other, MODEL, {}, {"q.tflite": b"second"}).write({})
    files = [tmp_path / read_manifest(tmp_path, name).quantized.file for name in ("kws", "wake")]
    assert [path.read_bytes() for path in files] == [b"first", b"second"]


def test_edits_are_kept_and_packages_renewed(folder):
    edited = ["CMakeLists.txt", "examples/kws/main.c", "kws.h"]
    for path in edited:
        (folder / path).write_text(f"my {path}")
    note = compile_to(folder, cpu="cortex-m55").note
    assert all(path in note for path in edited)
    assert [(folder / path).read_text() for path in (*edited[:2], "kws.h.1.bak")] == [
        f"my {path}" for path in edited
    ]
    archives = [data for path, data in contents(folder).items() if path.endswith(".a")]
    assert archives == [read_library(folder).archive] * 5
    assert len(list(folder.rglob("*.bak"))) == 1


def test_another_programs_json_is_not_replaced(tmp_path):
    (tmp_path / "kws.json").write_text("{}")
    with pytest.raises(InputError, match=r"kws\.json, which tinykiln did not write"):
        compile_to(tmp_path)
    assert contents(tmp_path) == {"kws.json": b"{}"}


def test_an_unknown_package_is_refused(tmp_path):
    with pytest.raises(InputError, match="Choose one of: zephyr, arduino, cmsis-pack"):
        compile_to(tmp_path, package="mbed")


def test_the_arduino_library_follows_the_specification(exported, tmp_path):
    root = exported / "arduino" / "kws"
    properties = dict(line.split("=", 1) for line in (root / "library.properties").read_text().splitlines())
    assert all(map(properties.get, ("version", "author", "maintainer", "sentence", "paragraph", "url")))
    assert (properties["name"], properties["precompiled"]) == (root.name, "true")
    assert (root / "src" / properties["includes"]).is_file()
    assert {path.parent.name for path in root.glob("src/*/libkws.a")} == {
        f"cortex-m{n}" for n in (4, 7, 33, 55, 85)
    }
    (sketch,) = root.glob("examples/*/*.ino")
    assert sketch.stem == sketch.parent.name
    (tmp_path / "Arduino.h").write_text(
        "struct Port { void begin(long); template <class T> void print(T); void println(const char *); };\n"
        "extern Port Serial;\nunsigned long micros();\nvoid delay(unsigned long);\n"
    )
    flags = ["-mcpu=cortex-m4", "-std=gnu++11", *STRICT, f"-I{root / 'src'}", "-include", "Arduino.h"]
    call("arm-none-eabi-g++", *flags, "-c", "-xc++", sketch, cwd=tmp_path)


def test_the_zephyr_module_names_what_it_holds(exported):
    root = exported / "zephyr" / "kws"
    module = dict(re.findall(r"(\w+): (\S+)", (root / "zephyr" / "module.yml").read_text()))
    (symbol,) = re.findall(r"^config (\w+)$", (root / module["kconfig"]).read_text(), re.MULTILINE)
    script = (root / module["cmake"] / "CMakeLists.txt").read_text()
    assert f"if(CONFIG_{symbol})" in script
    assert (root / re.search(r"MODULE_DIR\}/(\S+\.a)", script)[1]).is_file()
    assert f"CONFIG_{symbol}=y" in (root / "samples" / "run" / "prj.conf").read_text()


def test_the_pack_holds_what_it_describes(exported):
    (pack,) = exported.rglob("*.pack")
    with zipfile.ZipFile(pack) as archive:
        package = ElementTree.fromstring(archive.read("tinykiln.kws.pdsc"))
        listed = {file.get("name") for file in package.iter("file")}
        assert set(archive.namelist()) == listed | {"tinykiln.kws.pdsc"}
        assert (
            sha256(archive.read("libkws.a"))
            == json.loads((exported / "kws.json").read_text())["library_sha256"]
        )
    version = package.find("releases/release").get("version")
    assert pack.name == f"{package.findtext('vendor')}.{package.findtext('name')}.{version}.pack"
    assert {each.get("Dcore") for each in package.iterfind(".//accept[@Dcore]")} == {
        f"Cortex-M{n}" for n in (4, 7, 33, 55, 85)
    }
