"""The summary fits the terminal, whatever the paths, and its columns line up."""

import io
import re

import pytest
from rich.cells import cell_len

from fastframes._cli._inputs import load
from fastframes._findings.stacks import stacks_in, with_filenames
from fastframes.report import _terminal
from fastframes.report._printer import Printer
from support import FIXTURES

PATHS = [
    "/" + "/".join(["a_folder_of_some_length"] * 9) + "/train.py",
    "/srv/" + "a_very_long_name_" * 9 + ".py",
    "/srv/" + "模型" * 40 + "/训练.py",
]


def moved_to(path, report):
    report = with_filenames(report, {f.filename: path for s in stacks_in(report) for f in s})
    report.title = path[1:]
    return report


@pytest.mark.parametrize("path", PATHS, ids=["deep", "long", "wide"])
@pytest.mark.parametrize("name", ["report.json", "gated.v2.json", "trained.v3.json", "example"])
def test_no_row_is_too_wide_and_columns_line_up(name, path, example, monkeypatch):
    file = example[1] / "r.json" if name == "example" else FIXTURES / name
    report = moved_to(path, load(file, takes_models=False))
    for width in range(60, 201, 7):
        monkeypatch.setenv("COLUMNS", str(width))
        _terminal.print_report(report, text := io.StringIO())
        assert [row for row in text.getvalue().split("\n") if cell_len(row) > width] == []
        for section in text.getvalue().split("\n\n"):
            starts = re.findall(r"^(  \S+:\d+  +)\d+ [a-z]{4}", section, re.MULTILINE)
            assert len(set(map(cell_len, starts))) <= 1, section
        assert re.search(r"py:\d+", text.getvalue())


@pytest.mark.parametrize("width", [60, 80, 120])
def test_a_clipped_remark_keeps_the_file_and_line_at_its_end(width, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    place = "/".join(["a folder with spaces"] * 12) + "/train.py:5"
    Printer(text := io.StringIO()).say(f"forward, called at {place}", indent=6, most_lines=2)
    first, last = text.getvalue().splitlines()
    assert last.endswith("train.py:5")
    assert max(len(first), len(last)) <= width


@pytest.mark.parametrize("width", [60, 100])
def test_a_callers_long_path_keeps_its_file_and_line(width, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    caller = f"from {PATHS[0]}:12"
    rows = [("transformers/modeling_llama.py:393", "2 s", caller)] * 2
    Printer(text := io.StringIO()).table(rows, ("", "", ""), callers=[0, 1])
    assert re.search(r"llama.py:393  2 s  from \S*train.py:12\n", text.getvalue())
    assert width < 100 or "transformers/modeling_llama.py" in text.getvalue()
