"""The summary and the page for a run of a library's model, with many compiles and kernels."""

import io
import re

import pytest
from playwright.sync_api import expect

from fastframes import Frame, Stack
from fastframes._findings import CompileRecord, Failure, Finding, Operation, Profile, Report
from fastframes._findings.costs import Cost
from fastframes._findings.provenance import made_at
from fastframes.report import _json_format, _page, _terminal
from support import python

LIBRARY = "/opt/env/lib/python3.11/site-packages/models/families/llama/modeling_llama.py"
SOURCES = {
    "train.py": {n: f"step_{n}(model, batch)" for n in range(1, 41)},
    LIBRARY: {n: f"layer_{n} = " + "hidden_states * " * 9 + "1" for n in range(1, 31)},
}
CHOSEN_LINE = "#source [aria-selected=true]"
SYMBOL = "u" + "1" * 30


def at(*lines):
    """Lines of the library are negative."""
    places = [(LIBRARY if n < 0 else "train.py", abs(n)) for n in lines]
    return Stack(Frame(file, n, "f", line=SOURCES[file][n]) for file, n in places)


def large_run():
    costs = [
        Cost("compile_seconds", "inductor", made_at(at(2, -n)), n / 10, at(1)) for n in range(1, 21)
    ]
    costs += [Cost("compile_seconds", "dynamo", made_at(), 47.0, at(1))]
    compiles = [CompileRecord(f"{n}/0", "Llama.forward", at(1)) for n in range(17)]
    compiles[0] = compiles[0]._replace(costs=tuple(costs))
    fused = made_at(*(at(2, -way, -n) for n in range(1, 24) for way in (29, 30)))
    findings = [
        Finding("node", "add", made_at(at(2, -3)), graph="first", compile=0),
        Finding("node", "mul", made_at(at(5)), graph="second", compile=1),
        Finding("kernel", "cpp_fused_0", fused, graph="first", compile=0, phase="forward"),
        *[Finding("kernel", "extern_kernels.mm", made_at(at(6)), "", "first", 0, "forward")] * 9,
        *(
            Finding(
                "recompile", f"0/0: {'long ' * 18}{SYMBOL} > {n}", made_at(at(2, -n)), compile=n
            )
            for n in range(1, 16)
        ),
        Finding("eager", "It runs eagerly", made_at(at(40)), graph="last", compile=16),
    ]
    return Report("train.py", findings, SOURCES, compiles=compiles)


@pytest.fixture
def page(show):
    return show(_page.render([large_run()]))


def line(page, text):
    return page.locator("#source .row", has_text=f"{text}(")


@pytest.mark.parametrize("columns", [80, 100, None])
def test_the_summary_fits_the_terminal_and_has_the_users_lines(columns, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(columns or ""))
    _terminal.print_report(large_run(), text := io.StringIO())
    rows = text.getvalue().splitlines()
    assert max(map(len, rows)) <= (columns or 100)
    assert len(rows) < 50
    assert "site-packages" not in text.getvalue()
    assert text.getvalue().count(SYMBOL) == 5 + 1
    assert "and 9 more" in text.getvalue()
    ranked = rows[rows.index("Slowest to compile") + 2 :]
    assert re.match(r" +train.py:1 +68.0 s", ranked[0])
    assert re.match(r" +models/.*llama.py:20 +2.00 s .* from train.py:2", ranked[2])


def test_a_saved_report_can_hide_a_library(tmp_path):
    def report(*options):
        return python("-m", "fastframes", "report", *options, "r.json", cwd=tmp_path).stderr

    (tmp_path / "r.json").write_text(_json_format.dumps(large_run()))
    hidden = report("--exclude", "models")
    assert "modeling_llama" not in hidden
    assert re.search(r"train.py:2 +15 recompiles", hidden)
    assert re.search(r"train.py:2 +21.0 s +21.0 s", hidden)
    assert report("--exclude", "models", "--include", "models.families") == report()
    assert "run again with --include" in report("--include", "einops")


def test_a_call_shows_its_time_through_calls_and_its_phases(page):
    expect(line(page, "step_2").locator(".heat")).to_have_text("21.0 s")
    line(page, "step_1").click()
    expect(page.locator("#line-costs")).to_contain_text("dynamo 47.0 s, inductor 21.0 s")
    page.uncheck("#through")
    expect(line(page, "step_2").locator(".heat")).to_have_text("")


def test_the_whole_ranking_and_what_no_line_was(page):
    expect(page.locator("#slowest")).to_contain_text("47.0 s belongs to no line: dynamo 47.0 s")
    page.get_by_role("button", name="Show all 22 lines").click()
    expect(page.locator(".ranking .line")).to_have_count(22)
    expect(page.locator(".ranking .phases").last).to_have_text("inductor 100 ms")


def test_back_returns_to_the_last_selection(page):
    line(page, "step_2").click()
    page.locator("#findings .row", has_text="add").click()
    page.locator("#stack li .link").first.click()
    expect(page.locator(CHOSEN_LINE)).to_contain_text("step_2")
    page.go_back()
    expect(page.locator(CHOSEN_LINE)).to_contain_text("layer_3 ")
    page.go_back()
    expect(page.locator(CHOSEN_LINE)).to_contain_text("step_2")
    expect(page.locator("#problems")).to_be_visible()


def test_a_large_kernel_is_a_short_list_of_marked_lines(page):
    page.locator("#findings .row", has_text="cpp_fused_0").click()
    expect(page.locator("#stack > .hint")).to_contain_text("At 23 lines")
    expect(page.locator("#stack li")).to_have_count(23)
    expect(page.locator("#source .of-item")).to_have_count(23)
    page.locator("#stack summary").first.click()
    expect(page.locator("#stack li")).to_have_count(23 + 2 * 3)


@pytest.mark.parametrize("how", ["compile", "search"])
def test_a_line_outside_the_filter_offers_its_items(page, how):
    page.locator("#compiles .compile").first.click() if how == "compile" else page.fill(
        "#search", "add"
    )
    line(page, "step_5").click()
    page.get_by_role("button", name="Clear the filter").click()
    expect(page.locator("#findings .row .name")).to_have_text(["mul"])


def test_the_focus_is_visible_and_down_goes_to_the_next_frame(page):
    page.locator("#through").press("Tab")
    expect(page.locator("#source")).to_be_focused()
    expect(page.locator("#source")).not_to_have_css("border-top-color", "rgba(0, 0, 0, 0)")
    page.locator("#findings .row", has_text="add").click()
    page.locator("#stack li .link").first.press("ArrowDown")
    expect(page.locator("#stack li .link").last).to_be_focused()


def test_kernels_of_one_name_can_be_told_apart(page):
    line(page, "step_6").click()
    assert len(set(page.locator("#findings .row").all_inner_texts())) == 9


def test_problems_come_first_and_the_overview_keeps_its_place(page):
    expect(page.locator("#problems .problem").first).to_contain_text("eager fallback")
    expect(page.locator("#problems .problem").first).to_be_in_viewport()
    for entry in (page.locator("#problems .problem").last, page.locator("#compiles .compile").last):
        entry.click()
        page.get_by_role("button", name="Overview").click()
        expect(entry).to_be_in_viewport()


def test_a_failures_notes_are_links_above_torchs_text(show):
    report = large_run()
    report.failure = Failure("ValueError", "long\n" * 99, Stack(), (("u0 was made at:", at(30)),))
    page = show(_page.render([_json_format.loads(_json_format.dumps(report).encode())]))
    page.get_by_role("button", name="Show details").click()
    expect(page.locator("#stack h3")).to_have_text("u0 was made at:")
    expect(page.locator("#stack li .link")).to_be_in_viewport()
    page.locator("#stack li .link").click()
    expect(page.locator(CHOSEN_LINE)).to_contain_text("step_30")


def test_at_800_pixels_labels_are_whole_and_the_legend_shows(page):
    page.set_viewport_size({"width": 800, "height": 700})
    line(page, "step_2").click()
    assert page.locator("#graph").bounding_box()["width"] > 95
    expect(page.locator("footer .through")).to_be_in_viewport()


def test_a_profiles_margin_follows_the_measure_and_a_line_lists_its_operators(show):
    both = made_at(at(3), at(4))
    costs = (
        Cost("run_seconds", "backward", made_at(at(3)), 0.5, is_shared=True),
        Cost("saved_bytes", "", made_at(at(3)), 2048),
    )
    operations = (
        Operation("cpp_fused_0", "backward", both, 7, 1.0, 0.0),
        Operation("aten::mm", "backward", made_at(at(3)), 2, 0.5, 0.0, is_sampled=True),
    )
    page = show(_page.render([Report("p", [], SOURCES, profile=Profile(costs, operations, 0, ()))]))
    expect(line(page, "step_3").locator(".heat")).to_have_text("~500 ms")
    page.select_option("#measure", "saved_bytes")
    expect(line(page, "step_3").locator(".heat")).to_have_text("2.0 KiB")
    line(page, "step_3").click()
    cells = ["backward", "1.0 s", "7 calls", "cpp_fused_0, shared by 2 lines: ~500 ms each"]
    cells += ["backward", "500 ms", "2 calls in a sample", "aten::mm"]
    expect(page.locator(".operations td")).to_have_text(cells)
