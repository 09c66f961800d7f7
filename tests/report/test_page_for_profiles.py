"""A profile of training on the page, in `diff`, and in its file."""

import json
import textwrap

import pytest
from playwright.sync_api import expect

from fastframes._cli._inputs import load
from fastframes._findings.costs import by_module
from fastframes.report import _json_format
from support import FIXTURES, python

LIBRARY = """
import functools, time, torch

def wrapped(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)
    return wrapper

class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(64, 64)
        torch.ones(1)  # in start-up

    @wrapped
    @wrapped
    def forward(self, x):
        return pause(self.linear(x))  # the layer

def pause(x):
    time.sleep(0.005)  # in the library
    return x
"""
SCRIPT = """
    import sys, time, torch
    sys.path.insert(0, "site-packages")
    from library import Block
    {prelude}
    model, history = torch.nn.Sequential(Block(), Block()), []
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range({steps}):
        output = model(torch.ones(16, 64))  # the call
        output.sum().backward()
        optimizer.step()
        {ending}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The reports of a script with a leak, and of a longer run of a later one that is slow."""
    made = tmp_path_factory.mktemp("profiles")
    (made / "site-packages").mkdir()
    (made / "site-packages" / "library.py").write_text(LIBRARY)
    for name, steps, fields in (
        ("old", (), {"prelude": "", "steps": 8, "ending": "history.append(output.detach())"}),
        (
            "new",
            ("--profile-steps", "2:"),
            {"prelude": "# new\n    # lines", "steps": 30, "ending": "time.sleep(0.03)  # slow"},
        ),
    ):
        (made / "train.py").write_text(textwrap.dedent(SCRIPT.format(**fields)))
        outputs = ("--json", f"{name}.json", "--html", f"{name}.html")
        result = python(
            "-m", "fastframes", "run", "--profile", *steps, *outputs, "train.py", cwd=made
        )
        assert result.returncode == 0, result.stderr
        (made / f"{name}.txt").write_text(result.stderr)
    return made


@pytest.fixture
def page(show, folder):
    return show((folder / "old.html").read_text())


def test_the_summary_answers_by_step_layer_and_line(folder):
    text = (folder / "old.txt").read_text()
    headings = [row for row in text.split("\n") if row[:1].isupper()]
    assert headings[0].startswith("A steady step takes ")
    assert headings[1] == "Memory grows by 4.00 KiB in each step"
    assert "`history[-1]`" in text
    alone, through = text.partition("each line alone\n")[2].split("through calls\n")
    assert "import torch" not in alone
    assert alone.split("\n")[1].split()[-6:] == [
        "pause",
        "time.sleep(0.005)",
        "#",
        "in",
        "the",
        "library",
    ]
    assert ("# the call" in through, "return function(*args)" in through) == (True, False)
    assert "mean of steps 2-29" in (folder / "new.txt").read_text()


def test_the_file_has_start_up_at_the_users_line(folder):
    profile = load(folder / "old.json", takes_models=False).profile
    lines = {cost.where.stack[-1].line for cost in profile.costs if cost.where}
    assert "time.sleep(0.005)  # in the library" in lines
    assert "torch.ones(1)  # in start-up" not in lines
    assert json.loads((folder / "old.json").read_text())["version"] == 3


def test_it_opens_on_the_answers_the_steps_and_the_modules(page):
    expect(page.locator(".answer h2").first).to_contain_text("A steady step takes")
    expect(page.locator("#steps svg")).to_have_count(2)
    page.locator("#steps svg").first.hover(position={"x": 1, "y": 1})
    expect(page.locator("#steps")).to_contain_text("Step 0: ")
    expect(page.locator("#modules .module b").first).to_have_text("Sequential")
    expect(page.locator("#modules .module", has_text="linear")).to_have_count(2)
    expect(page.locator("#slowest .entry").first).to_contain_text("# the call")
    page.locator("#steady").uncheck()
    expect(page.locator("#slowest h2")).not_to_contain_text("steady")
    page.locator(".answer .entry", has_text="history.append").click()
    expect(page.locator("#source [aria-selected=true]")).to_contain_text("history.append")


def test_a_line_leads_to_its_callers_and_callees(page):
    page.locator("#slowest .entry", has_text="# in the library").click()
    expect(page.locator("#callers .entry")).to_contain_text(["100%"])
    page.locator("#callers .entry").click()
    expect(page.locator("#source [aria-selected=true]")).to_contain_text("# the layer")
    expect(page.locator("#callees .entry")).to_contain_text(["# in the library"])


def test_backward_time_alone_and_the_lines_of_an_operator(page):
    page.locator("#measure").select_option("run_seconds:backward")
    expect(page.locator("#slowest h2")).to_contain_text("backward run time")
    expect(page.locator("#slowest .entry", has_text="# in the library")).to_have_count(0)
    page.locator("#search").fill("aten::linear")
    expect(page.locator("#operators .entry")).to_contain_text(["# the layer"])


def test_diff_compares_steady_steps_each_on_its_own_source(folder, show):
    result = python(
        "-m", "fastframes", "diff", "--html", "d.html", "old.json", "new.json", cwd=folder
    )
    assert result.returncode == 0, result.stderr
    assert "Growth in a step: 4.00 KiB -> 0 B" in result.stdout
    assert "# slow" in result.stdout.partition("Run time in a steady step")[2].split("\n")[1]
    page = show((folder / "d.html").read_text())
    expect(page.locator(".change").first.locator(".later mark")).to_contain_text("# slow")
    moved = page.locator(".change", has=page.locator("mark", has_text="optimizer.step()")).first
    expect(moved.locator(".earlier")).to_contain_text("train.py:11")
    expect(moved.locator(".later")).to_contain_text("train.py:12")


def test_diff_compares_totals_with_a_report_that_has_no_steps(folder):
    result = python("-m", "fastframes", "diff", FIXTURES / "profiled.v2.json", folder / "old.json")
    assert "Only one profile has steady steps" in result.stdout
    assert "\nRun time: " in result.stdout


def test_a_stored_report_of_version_3_opens_whole():
    report = load(FIXTURES / "trained.v3.json", takes_models=False)
    assert [(each.number, each.held_bytes) for each in report.profile.steps.records[:2]] == [
        (0, 848),
        (1, 1104),
    ]
    (leak,) = report.profile.leaks
    assert (leak.bytes_per_step, leak.keeper) == (256, "history[-1]")
    assert leak.stored[0][-1].line == "history.append(output.detach())"
    assert by_module(report.profile.modules, "growth_bytes")["0"].amount == 256
    again = _json_format.loads(_json_format.dumps(report).encode())
    assert again == report


@pytest.mark.parametrize(
    "damage",
    [{"tree": [[0, 0]]}, {"steps": [[0, -1, 0, 0, 0]]}, {"costs": [{"measure": "run_seconds"}]}],
    ids=["a call that calls itself", "negative time", "no rows"],
)
def test_a_damaged_profile_is_refused(damage):
    document = json.loads((FIXTURES / "trained.v3.json").read_text())
    document["profile"] |= damage
    with pytest.raises(ValueError, match="the report is damaged"):
        _json_format.loads(json.dumps(document).encode())


def test_two_reports_on_one_page_each_have_their_own_source(folder, show):
    python("-m", "fastframes", "report", "--html", "both.html", "old.json", "new.json", cwd=folder)
    page = show((folder / "both.html").read_text())
    page.locator("#run").select_option("file 2")
    page.locator("#slowest .entry", has_text="# slow").click()
    expect(page.locator("#source [aria-selected=true]")).to_contain_text("# slow")
