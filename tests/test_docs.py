"""The examples in the README and the docs run, and print what they are said to."""

import re

import pytest

import fastframes.torch as fft
from support import ROOT, python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"```python\n(.*?)```(?:(?:(?!```).)*```text\n(.*?)```)?", re.DOTALL)
EXAMPLES = {
    f"{page.stem}-{number}": example
    for page in PAGES
    for number, example in enumerate(EXAMPLE.findall(page.read_text("utf-8")))
}


@pytest.mark.parametrize(("code", "shown"), EXAMPLES.values(), ids=EXAMPLES)
def test_python_examples(tmp_path, code, shown):
    if "cpp_fused" in shown and "inductor" not in fft.status():
        pytest.skip("the hook needs a newer torch")
    (tmp_path / "model.py").write_text(code)
    # These have torch's own choice of vector instructions, which the other tests go without.
    result = python("model.py", cwd=tmp_path, env={"TORCHINDUCTOR_VEC_ISA_OK": ""})
    assert (result.returncode != 0) == bool(shown), result.stderr
    printed = result.stderr.replace(f"{tmp_path}/", "")
    for piece in shown.split("..."):
        assert piece.strip() in printed


def test_the_first_example():
    assert "python examples/transformer.py" in PAGES[0].read_text("utf-8")
    result = python("examples/transformer.py", cwd=ROOT)
    assert result.returncode == 0, result.stderr
    for row in (
        r"node +addmm +pytorch_utils.py:\d+ .*torch.addmm",
        r"symbol +u0 +transformer.py:\d+ +kept = states",
        r"guard +s\d+ > 4 +transformer.py:\d+ +if tokens.shape",
        r"assert .* transformer.py:\d+ +torch._check",
    ):
        assert re.search(row, result.stdout)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.skipif("inductor" not in fft.status(), reason="the guide quotes a newer torch")
def test_the_guide(tmp_path):
    """Runs each command, makes each change, and looks for each piece of output."""
    script, printed = tmp_path / "finetune.py", ""
    script.write_text((ROOT / "examples/finetune.py").read_text())
    guide = (ROOT / "docs/guide.md").read_text()
    for kind, block in re.findall(r"```(\w+)\n(.*?)```", guide, re.DOTALL):
        if kind == "sh":
            result = python("-m", *block.split(), cwd=tmp_path, env={"COLUMNS": "100"})
            assert result.returncode == 0, result.stderr
            printed = result.stdout + result.stderr[result.stderr.find("fastframes: ") :]
            assert "diff" in block or max(map(len, printed.split("\n"))) <= 100
        elif kind == "diff":
            rows = block.splitlines(keepends=True)
            old, new = ("".join(row[1:] for row in rows if row[0] != sign) for sign in "+-")
            assert script.read_text().count(old) == 1
            script.write_text(script.read_text().replace(old, new))
        else:
            assert re.search(".*".join(map(re.escape, block.strip().split("..."))), printed)
    before, after = re.search(
        r"Saved for backward in a steady step: ([\d.]+) MiB -> ([\d.]+)", printed
    ).groups()
    assert float(after) < 0.95 * float(before)
