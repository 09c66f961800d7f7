"""A new kind of finding is one row, and the callback that emits it."""

import io
import json

import pytest
from playwright.sync_api import expect

import fastframes.torch as fft
from fastframes._cli import main
from fastframes._findings import Finding
from fastframes._findings.kinds import KINDS, Kind
from fastframes.torch._recorder.journal import journal
from fastframes.torch._stacks import current


def record(count):
    with fft.record() as recording:
        for _ in range(count):
            journal.add(Finding("sync", "waits for the device", current.provenance(), "/secret"))
    return recording


def test_a_new_row_reaches_the_gate_the_terminal_the_page_and_diff(
    monkeypatch, show, tmp_path, capsys
):
    paths = [str(tmp_path / name) for name in ("older release", "none", "one")]
    record(0).save_json(paths[0])
    monkeypatch.setitem(KINDS, "sync", Kind("host sync", "red", "Host syncs", limit="syncs"))
    record(0).save_json(paths[1])
    recording = record(1)
    recording.save_json(paths[2], redact=True)

    recording.check(syncs=1, min_compiles=0)
    with pytest.raises(AssertionError, match=r"1 host sync, and the limit is 0:\n.*test_kinds.py"):
        recording.check(syncs=0)
    recording.print_summary(summary := io.StringIO())
    assert "\nHost syncs\n" in summary.getvalue()
    assert json.loads((tmp_path / "one").read_text())["findings"][0]["detail"] == ""

    page = show(recording._repr_html_()).frame_locator("iframe")
    expect(page.locator("#problems .problem .tag")).to_have_text("host sync")
    expect(page.locator("#kinds .sync")).to_have_css("color", "rgb(191, 35, 48)")

    assert [main(["diff", old, paths[2]]) for old in paths] == [0, 1, 0]
    assert "Host syncs are not compared" in capsys.readouterr().out
