"""Searches, filters and Back: the page's state has one owner, which the address mirrors."""

import re

import pytest
import torch
from playwright.sync_api import expect

import fastframes.torch as fft
from fastframes._cli._inputs import load
from fastframes.report import _page

CHOSEN_LINE = "#source [aria-selected=true]"


def line(page, text):
    return page.locator("#source .row", has_text=text)


def look_up(page, text):
    page.fill("#search", text)
    page.press("#search", "Enter")
    return expect(page.locator(CHOSEN_LINE))


def page_for(recording, show):
    return show(_page.render([recording._report(redact=False)]))


@pytest.mark.skipif(torch.__version__ < "2.13", reason="kernels need this release")
def test_a_profilers_name_leads_to_the_kernel_of_its_own_graph(show):
    def first(x):
        return x + 1

    def second(x):
        return x + 2

    with (
        torch._inductor.config.patch({"cpp.enable_kernel_profile": True}),
        torch.compiler.config.patch(force_disable_caches=True),
        fft.record() as recording,
    ):
        functions = [torch.compile(each) for each in (first, second)]
        [each(torch.ones(2)) for each in functions]
    with torch.profiler.profile() as profiler:
        functions[1](torch.ones(2))
    (name,) = (each.name for each in profiler.events() if "cpp_fused_add_0" in each.name)
    look_up(page_for(recording, show), name).to_contain_text("x + 2")
    assert ("x + 2" in fft.explain(recording, name), "x + 1" in fft.explain(recording, name)) == (
        True,
        False,
    )
    assert "kernel" in {
        each.kind for each in recording.at(__file__, second.__code__.co_firstlineno + 1)
    }


def test_a_recompile_in_the_list_of_compiles_has_its_next_step(page):
    page.locator("#compiles .compile", has_text="0/1").click()
    expect(page.locator("#stack")).to_contain_text("expected 4, actual 5")
    expect(page.locator("#stack .advice pre")).to_contain_text("dynamic_sources")


def test_a_filter_shows_how_much_it_hides_at_another_line(page):
    page.fill("#search", "sigmoid")
    line(page, "x.pow(2)").click()
    expect(page.locator("#scope")).to_have_text(re.compile(r"^0 of \d+ items from"))
    total = page.locator("#scope").inner_text().split()[2]
    page.get_by_role("button", name="Clear the filter").click()
    expect(page.locator("#scope")).to_contain_text(f"{total} items from slow_compile.py:8")
    expect(page.locator("#search")).to_have_value("")


def test_a_problem_brings_its_own_lines_list(page):
    line(page, "x.pow(2)").click()
    page.locator("#problems .problem", has_text="slow_compile.py:22").click()
    expect(page.locator("#scope")).to_contain_text("from slow_compile.py:22")
    expect(page.locator("#findings [aria-selected=true]")).to_contain_text("graph break")


def test_a_failed_compile_says_where_its_symbol_came_from(show):
    class Net(torch.nn.Module):
        def forward(self, x):
            count = x.sum().item()
            return x + 1 if count > 2 else x

    with fft.enabled(), fft.record() as recording, pytest.raises(Exception, match="u0"):
        torch.export.export(Net(), (torch.ones(4, dtype=torch.long),))
    page = page_for(recording, show)
    page.locator("#compiles .compile").click()
    expect(page.locator("#stack h3", has_text="u0 was made at")).to_be_visible()
    page.locator("#stack li", has_text="count = x.sum()").get_by_role("button").click()
    expect(page.locator(CHOSEN_LINE)).to_contain_text("count = x.sum().item()")
    failed_at = Net.forward.__code__.co_firstlineno + 2
    assert "failed" in {each.kind for each in recording.at(__file__, failed_at)}


def test_a_path_and_a_number_lead_to_that_line(page):
    look_up(page, "examples/slow_compile.py:24").to_contain_text("chosen = x[scores > 0.5]")
    look_up(page, "slow_compile.py:3").to_contain_text("import torch")


class Halves(torch.nn.Module):
    def forward(self, x):
        low, high = x.chunk(2)
        return low.sin() + high


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", [".pt2", ".onnx"])
def test_a_values_name_leads_to_the_line_that_made_it(suffix, show, tmp_path):
    with fft.enabled():
        program = torch.export.export(Halves().eval(), (torch.ones(4),))
        if suffix == ".onnx":
            pytest.importorskip("onnxscript")
            converted = torch.onnx.export(program)
            converted.save(path := tmp_path / "model.onnx")
            name = next(n for n in converted.model.graph if n.op_type == "Sin").inputs[0].name
        else:
            torch.export.save(program, path := tmp_path / "model.pt2")
            name = "getitem_1"
    page = show(_page.render([load(path, takes_models=True)]))
    look_up(page, name).to_contain_text("x.chunk(2)")


def test_back_goes_through_each_search_and_filter(page):
    states = [page.locator("#scope").inner_text()]
    for act in (
        lambda: page.locator("#search").press_sequentially("mul"),
        lambda: page.locator("#kinds .node").click(),
        lambda: page.select_option("#graph", index=1),
        lambda: line(page, "x.pow(2)").click(),
        lambda: page.get_by_role("button", name="Show all", exact=True).click(),
    ):
        act()
        states.append(page.locator("#scope").inner_text())
    assert len(set(states)) >= 5
    for state in states[-2::-1]:
        page.go_back()
        expect(page.locator("#scope")).to_have_text(state)


def test_a_narrow_window_has_a_readable_list(page):
    page.set_viewport_size({"width": 800, "height": 600})
    box = page.locator("#findings").bounding_box()
    assert (box["width"] > 750, box["height"] > 4 * 22) == (True, True)
    expect(page.locator("#findings .row .name").first).to_be_in_viewport(ratio=1)


def test_the_summary_and_the_page_count_alike(page, example):
    summary = example[0].stderr
    totals = re.findall(
        r"(\d+) (recompile|graph break)",
        summary[summary.index("fastframes:") :].partition("\n\n")[0],
    )
    expect(page.locator("#problems h2 .hint")).to_have_text(str(sum(int(n) for n, _ in totals)))
    rows = re.findall(
        r"slow_compile.py:(\d+)  +(.*?)  ",
        summary.partition("constrain sizes")[2].partition("\n\n")[0],
    )
    assert len(rows) > 2
    for number, counts in rows:
        row = page.locator(f"#source-{int(number) - 1}")
        titles = {each.get_attribute("title") for each in row.locator(".count").all()}
        assert set(counts.partition(" (")[0].split(", ")) <= titles
