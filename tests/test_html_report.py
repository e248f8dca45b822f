"""The HTML report, as a browser draws it."""

import html
import json
import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from conftest import DIT, parse_model, pdiff

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")

HARNESS = """<script>
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((element) => element.textContent);
const column = (n) => texts(`.rows .row > :nth-child(${n})`);
addEventListener("load", async () => {
  const seen = await (async () => { SCRIPT })().catch((error) => ({ error: String(error) }));
  document.body.replaceChildren(JSON.stringify(seen));
});
</script>"""


def browse(page, script):
    """What the script returns in the page, which must log nothing: no error and no refused request."""
    page.write_text(page.read_text() + HARNESS.replace("SCRIPT", script))
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--no-first-run"]
    options += ["--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND", "--enable-logging=stderr"]
    command = [CHROMIUM, *options, f"--user-data-dir={page.parent / 'profile'}", "--dump-dom", page.as_uri()]
    result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    assert "CONSOLE" not in result.stderr
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", result.stdout, re.DOTALL)[1]))


def data_of(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page, re.DOTALL)[1])


@needs_chromium
def test_the_page_draws_sorts_and_filters(tmp_path):
    page = tmp_path / "report.html"
    pdiff(DIT / "dit.onnx", DIT / "dit_bf16.onnx", "--dim", "L=600", "--html", page)
    seen = browse(
        page,
        """
        const seen = { verdict: texts("h1"), findings: texts(".finding:not(.note) code"), panels: texts(".panels h3"),
                       lines: all("#depth .series").length, bars: all("#details .column").length,
                       times: texts(".times > span") };
        all(".head button")[3].click();
        seen.sorted = column(4).map(parseFloat);
        const filter = document.querySelector("input");
        filter.value = "LAYERS.1 cos";
        filter.dispatchEvent(new Event("input"));
        seen.filtered = column(2);
        all("nav button")[2].click();
        seen.baked = column(4).map(parseFloat);
        return seen;""",
    )
    assert seen["verdict"][0].startswith("PASS")
    assert seen["findings"][0].startswith("precision-diff bake-rope")
    assert (seen["lines"], len(seen["panels"])) == (3, 3)
    assert seen["bars"] > 5
    assert "Attention" in seen["times"]
    assert seen["sorted"] == sorted(seen["sorted"])
    assert seen["sorted"][0] < 20 < 45 < min(seen["baked"])
    assert sorted(seen["filtered"]) == [f"/transformer/layers.1/self_attn/{name}" for name in ("Cos", "Cos_1")]


@needs_chromium
def test_names_stay_text(tmp_path):
    name = "</script><!--<img src=x onerror=console.log(1)><b id=made>&amp;\"'"
    model = parse_model("g (float[2,9] x) => (float[2,9] y) { y = Exp(x) }")
    model.graph.node[0].name = model.graph.node[0].output[0] = model.graph.output[0].name = name
    onnx.save(model, tmp_path / "<i>.onnx")
    page = tmp_path / "report.html"
    pdiff(tmp_path / "<i>.onnx", "--precision", "fp16", "--set", "x=20", "--html", page, status=1)
    script = """return { made: all("img, #made, h1 i").length, layers: column(2), head: texts(".finding h3") };"""
    seen = browse(page, script)
    assert (seen["made"], seen["layers"]) == (0, [name])
    assert name in seen["head"][0]


def test_the_page_is_one_file_and_its_figures_match_numpy(tmp_path, rng):
    onnx.save(parse_model("g (float[5,40] x) => (float[5,40] y) { y = Neg(x) }"), tmp_path / "m.onnx")
    x = rng.standard_normal((5, 40), np.float32)
    np.savez(tmp_path / "x.npz", x=x)
    page = pdiff(tmp_path / "m.onnx", "--inputs", tmp_path / "x.npz", "--precision", "fp16", "--html", "-").stdout
    assert page.startswith("<!doctype html>")
    assert re.findall(r"https?://[^\"]*", page) == ["http://www.w3.org/2000/svg"]
    (detail,) = data_of(page)["runs"][0]["details"]
    error = np.float64(x) - x.astype(np.float16)
    for axis in detail["axes"]:
        expected = 10 * np.log10((np.float64(x) ** 2).sum(1 - axis["axis"]) / (error**2).sum(1 - axis["axis"]))
        assert axis["sqnr_db"] == pytest.approx(expected, abs=0.01)
    assert len(detail["axes"]) == 2
    exponents, counts = np.unique(np.frexp(x)[1] - 1, return_counts=True)
    assert detail["reference"]["bins"] == np.stack([exponents, counts], axis=1).tolist()
    assert (detail["smallest"], detail["largest"]) == (2**-24, 65504)


@needs_chromium
def test_the_page_has_the_terminals_tables(tmp_path):
    page = tmp_path / "report.html"
    text = pdiff(DIT / "dit.onnx", "--sweep", "L=16,32", "--atol", 0.01, "--html", page, status=1).stdout
    seen = browse(page, """return { sweep: texts("#tables td"), runs: texts("#runs td") };""")
    assert seen["sweep"][::3] == ["16", "32"]
    assert any(" of " in cell for cell in seen["runs"])
    assert all(cell in text for cell in seen["sweep"] + seen["runs"][-5:])
