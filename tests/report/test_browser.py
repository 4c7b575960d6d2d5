"""The quantization report in headless Chromium, which can resolve no host."""

import html
import json
import os
import re
import subprocess

import pytest

from support import needs
from support.example import run_json
from support.quantizing import outlier_arguments

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync "
    "--disable-component-update --allow-file-access-from-files --window-size=1200,900 --dump-dom"
)
# The report allows no script, so a page around it says what the browser made of it.
OBSERVER = """<!doctype html><meta charset="utf-8"><pre></pre><script>
function observe(frame) {
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  document.querySelector("pre").textContent = JSON.stringify({
    active: all("script, img, link, [src], [href]").length,
    fetched: frame.contentWindow.performance.getEntriesByType("resource").length,
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    headings: all("h1, h2").map(each => each.innerText),
    worst: all(".culprits b, .culprits code").map(each => each.innerText),
    classes: all(".confusion tbody th").map(each => each.innerText),
    drawn: all(".picture svg").map(each => each.getBBox().width > 100),
  });
}
</script><iframe src="report.html" width="1150" height="800" onload="observe(this)"></iframe>"""


def observed(folder):
    (folder / "observer.html").write_text(OBSERVER, encoding="utf-8")
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    command = [
        needs.program("chromium"),
        *FLAGS.split(),
        *["--no-sandbox"] * as_root,
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={folder / 'profile'}",
        (folder / "observer.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search(r"<pre>(.*?)</pre>", dom, re.DOTALL)[1]))


@pytest.mark.slow
def test_the_page_works_offline_and_names_show_as_text(tmp_path, capfd):
    classes = ["<img src=x>", "</table>", "a&amp", "b", "c", "d"]
    flags = "-o", tmp_path / "q.tflite", "--report", tmp_path / "report.html", "--labels", ",".join(classes)
    _, result = run_json(capfd, "quantize", *outlier_arguments(tmp_path, "<script>"), *flags)
    page = observed(tmp_path)
    assert (page["active"], page["fetched"], page["overflows"]) == (0, 0, False)
    assert page["worst"][0] == "<script>"
    assert "'<script>'" in page["worst"][1]
    assert page["classes"] == classes
    assert page["drawn"] == [True] * len(result["layers"])
    assert page["headings"] == [
        "Quantized float.tflite",
        "Recall for each class",
        "The worst layers",
        "Noise and ranges, layer by layer",
        "Confusion matrix",
        "Samples that changed class",
        "Errors in the outputs",
    ]
