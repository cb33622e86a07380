"""The report's HTML, as a file and in a browser."""

import html
import json
import os
import re
import shutil
import subprocess

import matplotlib
import numpy as np
import pytest
import xarray as xr

import gibbsdsl as gd
from models import pumps

HOSTILE = "<img src=x onerror=\"document.title='run'\">$\\frac$"
PROBE = """<script>addEventListener("load", () => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  document.body.textContent = JSON.stringify({
    title: document.title,
    verdict: document.querySelector(".verdict").innerText,
    headings: all("h2").map((h) => h.innerText),
    cells: all("td").map((cell) => cell.innerText),
    code: all("pre").map((block) => block.innerText),
    widths: all("img").map((image) => image.naturalWidth),
    graph: all("svg > .variable").map((node) => node.getBBox().width),
    fetched: performance.getEntriesByType("resource").length,
    overflow: document.documentElement.scrollWidth - innerWidth,
  });
})</script>"""


@pytest.fixture(scope="module")
def found():
    rng = np.random.default_rng(0)
    posterior = xr.Dataset(
        {
            HOSTILE: (("chain", "draw", "site"), rng.normal(size=(4, 300, 1)).cumsum(1)),
            "field": (("chain", "draw", "row", "column"), rng.integers(2, size=(4, 300, 4, 4))),
        },
        {"site": [HOSTILE]},
        {"model": HOSTILE},
    )
    return gd.report(posterior)


def test_the_file_is_whole_and_names_stay_text(found, tmp_path):
    with matplotlib.rc_context({"text.usetex": True}):
        page = found.save(tmp_path / "report.html").read_text("utf-8")
        assert matplotlib.rcParams["text.usetex"]
    assert found._repr_html_() in page
    assert html.escape(HOSTILE) in page
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}
    assert not re.search(r"<script|<img src=x|url\(|@import", page)
    assert os.listdir(tmp_path) == ["report.html"]


def test_in_chromium(found, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("chromium is not on the PATH")
    page = found.save(tmp_path / "report.html")
    additions = pumps.model._repr_html_() + PROBE + "</body>"
    page.write_text(page.read_text("utf-8").replace("</body>", additions), "utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync window-size=700,900 dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    line = [
        browser,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path}/profile",
    ]
    done = subprocess.run([*line, page.as_uri()], capture_output=True, check=True, timeout=120)
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", done.stdout.decode(), re.S)[1]))

    assert seen["title"] == f"Report on {HOSTILE}"
    assert seen["verdict"] == found.verdict
    assert seen["code"] == [problem.fix for problem in found.problems]
    assert seen["headings"][:2] == ["Plan", "Summary"]
    assert seen["headings"][-1] == "Mean and uncertainty maps"
    assert f"{HOSTILE}[{HOSTILE}]" in seen["cells"]
    assert seen["widths"] == [1100] * 11
    assert len(seen["graph"]) == 3
    assert min(seen["graph"]) > 30
    assert seen["fetched"] == 0
    assert seen["overflow"] <= 0
