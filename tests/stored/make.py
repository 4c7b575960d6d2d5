"""Write what a release stores and documents, to hold later ones to it: `make.py CHECKOUT OUT.zip`.

Run it with an interpreter in which that checkout is installed. version_1.zip is from commit dbaae18.
"""

import contextlib
import re
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

from tinykiln.cli import main

DIGITS, MOTION = "examples/digits", "examples/motion"
FOLDERS = {
    "plain": f"compile {DIGITS}/digits_int8.tflite --cpu cortex-m0 --name kws --agent --self-test "
    "--package zephyr",
    "quantized": f"deploy {DIGITS}/digits.onnx --calibration {DIGITS}/calibration.npz --samples 2",
    "streamed": f"compile {MOTION}/motion.onnx --cpu cortex-m4 --stream 2 "
    f"--calibration {MOTION}/calibration.csv",
    "recurrent": "compile tests/models/torch_dynamo_gru.onnx --cpu cortex-m4",
    "npu": f"compile {DIGITS}/digits_int8.tflite --board virtual-u55",
}


def write(checkout, work):
    with contextlib.chdir(checkout):
        for name, command in FOLDERS.items():
            assert main([*command.split(), "--no-cache", "-o", str(work / "folders" / name)]) == 0
    shutil.copytree(
        checkout / "boards", work / "boards", ignore=shutil.ignore_patterns("*.py", "__*", "*.[ch]")
    )
    shutil.copytree(checkout / "examples/testing", work / "testing", ignore=shutil.ignore_patterns("__*"))
    (shown := work / "shown").mkdir()
    commands = []
    for page in [
        checkout / "README.md",
        *sorted(checkout.glob("docs/*.md")),
        *checkout.glob("examples/*/*.md"),
    ]:
        text = page.read_text("utf-8")
        commands += re.findall(r"^    (tinykiln .*)", re.sub(r"\\\n +", "", text), re.M)
        for number, (kind, block) in enumerate(re.findall(r"```(toml|c|pycon)\n(.*?)```", text, re.S)):
            (shown / f"{page.stem}-{number}.{kind}").write_text(block, "utf-8")
    (shown / "commands.txt").write_text("\n".join(dict.fromkeys(commands)) + "\n", "utf-8")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        zipfile.ZipFile(sys.argv[2], "w", zipfile.ZIP_LZMA) as archive,
    ):
        write(Path(sys.argv[1]).resolve(), Path(folder))
        for path in sorted(path for path in Path(folder).rglob("*") if path.is_file()):
            archive.write(path, path.relative_to(folder))
