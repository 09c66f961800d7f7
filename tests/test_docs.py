"""The commands and examples in the docs run, and print what they are said to."""

import re
import shutil

import pytest

import fastframes.torch as fft
from support import ROOT, python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"```(\w+)\n(.*?)```", re.DOTALL)
WITH_EXAMPLES = [
    page for page in PAGES if re.search(r"```(python|sh\nfastframes)", page.read_text("utf-8"))
]
# These have torch's own choice of vector instructions, which the other tests go without.
ENVIRONMENT = {"COLUMNS": "100", "TORCHINDUCTOR_VEC_ISA_OK": "", "GLOO_SOCKET_IFNAME": "lo"}


def as_case(page):
    takes_long = page.stem in ("downstream", "gate", "jobs", "memory", "recompiles")
    return pytest.param(page, id=page.name, marks=[pytest.mark.slow(in_ci=True)] * takes_long)


def without_times(text):
    return " ".join(re.sub(r"[\d.]+ [mu]?s\b|\d+%", "#", text).split())


@pytest.mark.skipif("inductor" not in fft.status(), reason="the docs quote a newer torch")
@pytest.mark.parametrize("page", [*map(as_case, WITH_EXAMPLES)])
def test_a_page(page, tmp_path):
    """Runs each command, makes each change, and looks for each piece of output."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    blocks = BLOCK.findall(page.read_text("utf-8"))
    for (kind, block), (following, _) in zip(blocks, [*blocks[1:], ("", "")], strict=True):
        if kind in ("sh", "python"):
            (tmp_path / "model.py").write_text(block)
            commands = [["-m", *row.split()] for row in block.splitlines()]
            for command in commands if kind == "sh" else [["model.py"]]:
                result = python(*command, cwd=tmp_path, env=ENVIRONMENT)
            printed = (result.stdout + result.stderr).replace(f"{tmp_path}/", "")
            assert result.returncode == 0 or following == "text", printed
        elif kind == "diff":
            script, rows = tmp_path / "examples/finetune.py", block.splitlines(keepends=True)
            old, new = ("".join(row[1:] for row in rows if row[0] != sign) for sign in "+-")
            assert script.read_text().count(old) == 1
            script.write_text(script.read_text().replace(old, new))
        elif kind == "text":
            for piece in block.split("..."):
                assert without_times(piece) in without_times(printed), printed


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


def anchors_in(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", [*PAGES, *ROOT.glob("C*.md")], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists()
        assert not anchor or anchor in anchors_in(linked)
