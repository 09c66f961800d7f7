"""What a newcomer meets on the page: the overview, the margin, the panes and the address."""

import re

import pytest
import torch
from playwright.sync_api import expect

from fastframes import Frame, Stack
from fastframes._findings import CompileRecord, Finding, Report
from fastframes._findings.provenance import made_at
from fastframes.report import _page
from support import FIXTURES, ROOT, python

CHOSEN_LINE = "#source [aria-selected=true]"


def page_of(folder, *arguments):
    python(
        "-m", "fastframes", *arguments[:1], "--html", folder / "r.html", *arguments[1:], cwd=ROOT
    )
    return (folder / "r.html").read_text()


@pytest.fixture(scope="module")
def transformer_html(tmp_path_factory):
    return page_of(tmp_path_factory.mktemp("transformer"), "run", "examples/transformer.py")


def line(page, text):
    return page.locator("#source .row", has_text=text)


def test_it_opens_on_the_compiles_and_the_slowest_lines(page):
    expect(page.locator("#compiles .compile b")).to_have_text(["0/0", "1/0", "0/1", "1/1", "0/2"])
    expect(page.locator("#compiles .compile .heat")).to_have_text([re.compile(r"\d m?s")] * 5)
    expect(page.locator("#problems .problem")).to_contain_text(
        ["expected 4, actual 5", "(now 8)", "slow_compile.py:22"]
    )
    slowest = page.locator("#slowest .line").first
    expect(slowest).to_be_in_viewport()
    time = slowest.locator(".heat").inner_text()
    slowest.click()
    expect(page.locator(f"{CHOSEN_LINE} .heat")).to_have_text(time)
    expect(page.locator(f"{CHOSEN_LINE} .heat")).to_have_css(
        "background-color", re.compile(r"^[^/]*$")
    )

    page.locator("#compiles .compile", has_text="0/2").click()
    expect(page.locator("#stack h3")).to_contain_text(["Version 0/1", "Version 0/0", "Set off by"])
    expect(page.locator(CHOSEN_LINE)).to_contain_text("x.shape[0] > 6")
    page.get_by_role("button", name="Overview").click()
    expect(page.locator("#graph")).to_have_value("")


def test_each_compile_has_its_guards(page):
    def count():
        return int(page.locator("#scope").inner_text().removesuffix(" guards"))

    page.locator("#kinds .guard").click()
    total, counts = count(), []
    for index in range(1, 6):
        page.select_option("#graph", index=index)
        counts.append(count())
    assert min(counts) > 0
    assert sum(counts) == total


def test_a_line_that_made_its_nodes_through_a_library(show, transformer_html):
    page = show(transformer_html)
    expect(page.locator("#file option").first).to_have_text("transformer.py")
    expect(page.locator("#file")).to_have_value("transformer.py")
    count = int(line(page, "self.gpt(tokens)").locator(".count.through").inner_text())
    assert count > 80

    page.keyboard.press("n")
    expect(page.locator(CHOSEN_LINE)).to_contain_text("self.gpt(tokens)")
    expect(page.locator("#kinds .node")).to_have_text(f"{count} nodes")
    page.fill("#search", "self.gpt")
    expect(page.locator("#scope")).to_contain_text(f"{count} of ")


def test_a_failed_run_opens_on_its_line(show, tmp_path):
    body = "def f(x):\n    return x + 1 if x.sum() else x\n"
    call = "torch.compile(f, fullgraph=True, backend='eager')(torch.ones(2))\n"
    (tmp_path / "fails.py").write_text("import torch\n" + "\n" * 200 + body + call)
    page = show(page_of(tmp_path, "run", tmp_path / "fails.py"))
    expect(page.locator(f"{CHOSEN_LINE} .error")).to_contain_text("if x.sum() else x")
    expect(page.locator(CHOSEN_LINE)).to_be_in_viewport()
    expect(page.locator("#failure .link")).to_have_text("at fails.py:203")
    page.get_by_role("button", name="Show details").click()
    expect(page.locator("#stack .message")).to_contain_text("Data-dependent branching")


FAULTS = """import torch
weight = torch.nn.Parameter(torch.ones(2))
huge = (weight * 100).exp()
made = huge - huge
made.detach().numpy()
loss = weight.sin().sum()
with torch.no_grad():
    weight += 1
loss.backward()
"""


@pytest.mark.skipif(torch.__version__ < "2.13", reason="a saved tensor cannot be unpacked")
def test_a_nan_and_an_in_place_error_mark_the_lines_that_made_them(show, tmp_path):
    (tmp_path / "faults.py").write_text(FAULTS)
    page = show(page_of(tmp_path, "run", "--find-nans", tmp_path / "faults.py"))
    expect(page.locator(CHOSEN_LINE)).to_contain_text("weight += 1")
    expect(page.locator("body")).not_to_contain_text("Nothing was traced")
    page.locator("#problems .problem").click()
    expect(page.locator(CHOSEN_LINE)).to_contain_text("made = huge - huge")
    expect(page.locator("#stack h3")).to_contain_text(["An infinity came first"])
    page.get_by_role("button", name="faults.py:3").click()
    expect(page.locator(CHOSEN_LINE)).to_contain_text(".exp()")


def test_a_filter_that_leaves_nothing_can_be_released(page):
    page.locator("#kinds .recompile").click()
    line(page, "self.gate(x)").click()
    expect(page.locator("#kinds [aria-pressed=true]")).to_have_text("0 recompiles")
    page.get_by_role("button", name="Clear the filter").click()
    expect(page.locator("#findings .row", has_text="sigmoid").first).to_be_visible()
    expect(page.locator("#findings")).to_be_focused()


@pytest.fixture
def deep(show):
    """A break with 40 callers and a long reason, in a file with a long line."""
    source = {n: f"call_{n}()" for n in range(1, 41)} | {41: "x = " + "1 + " * 300 + "1"}
    stack = Stack(Frame("m.py", n, "f", line=source[n]) for n in range(1, 41))
    findings = [
        Finding(
            "graph_break", name, made_at(stack), "Explanation: the reason\n" + "Hint: more\n" * 50
        )
        for name in ("first", "second")
    ]
    return show(_page.render([Report("m.py", findings, {"m.py": source})]))


def test_the_title_and_the_reason_are_in_view(deep):
    for row in deep.locator("#findings .row").all():
        row.click()
        expect(deep.locator("#stack > h2")).to_be_in_viewport(ratio=1)
        expect(deep.locator("#stack .message")).to_be_in_viewport()
        deep.locator("#stack li").last.scroll_into_view_if_needed()
        expect(deep.locator("#stack > h2")).not_to_be_in_viewport()


def test_the_details_can_be_resized(deep):
    def height():
        return deep.locator("#stack").bounding_box()["height"]

    before, splitter = height(), deep.get_by_role("separator", name="Size of the details")
    splitter.drag_to(deep.locator("#stack"), target_position={"x": 50, "y": 100})
    assert height() == pytest.approx(100, abs=10) != before
    splitter.press("ArrowDown")
    assert height() > 120


def test_a_chosen_item_shows_its_line_after_scrolling_sideways(deep):
    deep.locator("#source").press("End")
    deep.locator("#source").evaluate("box => box.scrollLeft = 3000")
    expect(line(deep, "call_40").locator(".code")).not_to_be_in_viewport()
    deep.keyboard.press("Escape")
    deep.locator("#findings .row").first.click()
    for part in (".code", ".lineno", ".count"):
        expect(deep.locator(f"{CHOSEN_LINE} {part}")).to_be_in_viewport(ratio=1)


def test_a_search_goes_to_the_node_of_that_name(page):
    page.fill("#search", "rsqrt")
    page.keyboard.press("Enter")
    expect(page.locator("#stack > h2")).to_have_text("node rsqrt")
    expect(page.locator("#findings [aria-selected=true] .name mark")).to_have_text("rsqrt")


def test_a_redacted_or_empty_page_says_so(show, page, tmp_path):
    expect(page.locator(".notice")).to_have_count(0)
    redacted = show(page_of(tmp_path, "report", "--redact", FIXTURES / "gated.v2.json"))
    expect(redacted.locator(".notice")).to_contain_text("make the report again without --redact")
    empty = show(_page.render([Report("empty", [])]))
    expect(empty.locator(".notice")).to_contain_text("Check that the run gets as far as")


def test_the_address_keeps_the_selection_and_the_theme(page, browser):
    page.locator("#theme").click()
    line(page, "rsqrt").click()
    page.locator("#kinds .node").click()
    page.locator("#findings .row", has_text="mean(").first.click()
    expect(page.locator("#scope")).to_contain_text("15 of ")
    scope = page.locator("#scope").inner_text()
    page.reload()
    with browser.new_page() as other:
        other.goto(page.url)
        for each in (page, other):
            expect(each.locator("body")).to_have_css("background-color", "rgb(20, 23, 28)")
            expect(each.locator(CHOSEN_LINE)).to_contain_text("rsqrt")
            expect(each.locator("#scope")).to_have_text(scope)
            expect(each.locator("#findings [aria-selected=true]")).to_contain_text("mean(")
            expect(each.locator("#stack > h2")).to_have_text("node mean")


def test_an_address_from_another_report_does_no_harm(page):
    page.goto(page.url.partition("#")[0] + "#run=9&file=9&line=9:x&from=7&kind=no&item=9999")
    page.keyboard.press("Escape")
    expect(line(page, "rsqrt")).to_be_visible()
    expect(page.locator("#compiles")).to_be_visible()


def colour(locator, name):
    text = locator.evaluate("(element, name) => getComputedStyle(element)[name]", name)
    assert text.startswith("rgb("), text  # Opaque.
    return tuple(int(number) / 255 for number in re.findall(r"\d+", text))


def contrast(locator):
    """As WCAG defines it."""

    def luminance(name):
        linear = [
            c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4
            for c in colour(locator, name)
        ]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    darker, lighter = sorted(map(luminance, ("color", "backgroundColor")))
    return lighter / darker


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_kinds_differ_in_colour_and_counts_are_readable(page, scheme):
    page.emulate_media(color_scheme=scheme)
    buttons = page.locator("#kinds button").all()
    assert len({colour(button, "color") for button in buttons}) == len(buttons) == 7
    seen = set()
    for _ in range(12):
        page.keyboard.press("n")
        for count in page.locator(f"{CHOSEN_LINE} .count").all():
            assert contrast(count) >= 4.5
            seen.add(count.get_attribute("class"))
    assert len(seen) == 8


def test_the_first_arrow_moves_from_the_chosen_line(page):
    page.locator("#problems .problem", has_text="graph break").click()
    page.locator("#source").focus()
    page.keyboard.press("ArrowDown")
    expect(page.locator(f"{CHOSEN_LINE} .lineno")).to_have_text("23")
    page.reload()
    page.keyboard.press("ArrowUp")
    expect(page.locator(f"{CHOSEN_LINE} .lineno")).to_have_text("22")


def test_focus_stays_after_show_all(page):
    line(page, "rsqrt").click()
    page.locator("#clear").press("Enter")
    expect(page.locator("#clear")).to_be_hidden()
    expect(page.locator("#findings")).to_be_focused()


def test_a_narrow_window_leaves_room_for_code(page):
    page.set_viewport_size({"width": 800, "height": 700})
    expect(line(page, "rsqrt").locator(".code")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 800


def test_kernels_stand_beside_nodes(show):
    first, second = (Stack([Frame("m.py", n, "f", line="")]) for n in (1, 2))
    findings = [
        Finding("node", "sin", made_at(first), compile=0),
        Finding("kernel", "cpp_fused_cos_sin_0", made_at(second, first), compile=0),
        Finding("kernel", "extern_kernels.mm", made_at(second), compile=0),
    ]
    sources, compiles = {"m.py": {1: "a", 2: "b"}}, [CompileRecord("0/0", "f", Stack())]
    page = show(_page.render([Report("m.py", findings, sources, compiles=compiles)]))
    expect(page.locator("#source .count.kernel")).to_have_text(["1", "2"])
    page.locator("#findings .row").first.click()
    expect(page.locator("#stack")).not_to_contain_text("extern_kernels")
    page.locator("#stack .link", has_text="cpp_fused_cos_sin_0").click()
    expect(page.locator("#stack li")).to_contain_text(["m.py:2", "m.py:1"])
