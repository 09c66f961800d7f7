import re
import sys

import pytest
import torch
from playwright.sync_api import expect

import fastframes.torch as fft
from fastframes import Frame, Stack
from fastframes._findings import Failure, Finding, Report
from fastframes._findings.provenance import made_at
from fastframes.report import _page


def test_from_a_line_to_its_nodes_and_back(page):
    line = page.locator("#source .row", has_text="rsqrt")
    expect(line.locator(".count.node")).to_have_text("15")
    expect(line.locator(".keyword").first).to_have_text("return")
    line.click()
    page.locator("#kinds .node").click()
    expect(page.locator("#findings .row")).to_have_count(15)

    page.locator("#findings .row", has_text="mean(").first.click()
    expect(page.locator("#stack li")).to_contain_text(["x = rms_norm(x)", "return x * ("])
    if sys.version_info >= (3, 11):
        expect(page.locator("#stack mark")).to_have_text(
            ["rms_norm(x)", "x.pow(2).mean(-1, keepdim=True)"]
        )
    page.locator("#stack .link").first.click()
    expect(page.locator("#source [aria-selected=true]")).to_contain_text("x = rms_norm(x)")


def test_search_and_keyboard(page):
    page.keyboard.press("/")
    page.keyboard.type("SPECIALIZATION view")
    expect(page.locator("#findings .row")).to_have_count(1)
    page.keyboard.press("Enter")
    selected = page.locator("#source [aria-selected=true]")
    expect(selected).to_contain_text("x.view(8, 16)")
    page.keyboard.press("Escape")
    page.keyboard.press("n")
    expect(selected).to_contain_text("rsqrt")
    page.keyboard.press("End")
    expect(page.locator("#stack h2")).to_be_visible()


def test_light_and_dark(page):
    body = page.locator("body")
    expect(body).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", "rgb(20, 23, 28)")
    page.locator("#theme").click()
    expect(body).to_have_css("background-color", "rgb(255, 255, 255)")


def test_hostile_text_stays_text(show):
    evil = "</script><img src=x onerror=alert(1)>\"'{{7*7}}<!--"
    source = f"é = f({evil!r})"
    stack = Stack([Frame(evil, 1, evil, None, 1, 5, 6, source)])
    reports = [
        Report(
            evil,
            [Finding("node", evil, made_at(stack), evil, evil)] * n,
            {evil: {1: source}},
            Failure(evil, evil, stack),
        )
        for n in (1, 2)
    ]
    page = show(_page.render(reports))
    page.locator("#differences .link").click()
    page.locator("#findings .row").click()
    for part in ("h1", "#failure", "#differences", "#findings", "#stack h2"):
        expect(page.locator(part)).to_contain_text(evil)
    expect(page.locator("#source .code")).to_have_text(source)
    expect(page.locator("#stack mark")).to_have_text("f")
    expect(page.locator("img")).to_have_count(0)
    page.select_option("#run", index=1)
    expect(page.locator("#findings .row")).to_have_count(2)


def test_thirty_thousand_nodes_make_a_small_document(show):
    lines = {n: f"x = x + {n}" for n in range(1, 30_001)}
    findings = [
        Finding("node", f"add_{n}", made_at(Stack([Frame("m.py", n, "f", line=text)])))
        for n, text in lines.items()
    ]
    page = show(_page.render([Report("big", findings, {"m.py": lines})]))
    page.locator("#findings").press("End")
    expect(page.locator("#source [aria-selected=true]")).to_contain_text("x + 30000")
    assert page.locator("*").count() < 2000


def test_problems_that_read_the_same_share_a_row(show):
    at = [made_at(Stack([Frame("m.py", line, "f", line="f(x)")])) for line in (1, 1, 1, 2)]
    page = show(_page.render([Report("m", [Finding("eager", "the limit", each) for each in at])]))
    rows = [re.compile(r"m.py:1.*3 eager fallbacks"), re.compile(r"m.py:2\s*the limit$")]
    expect(page.locator("#problems .problem")).to_have_text(rows)


def test_an_empty_report_and_a_notebook_frame(show):
    page = show(_page.render_for_notebook(Report("empty", [])))
    expect(page.frame_locator("iframe").locator("#scope")).to_have_text("0 items")


@pytest.mark.skipif(torch.__version__ < "2.13", reason="kernels need this release")
def test_the_search_takes_the_names_in_a_real_profile(show, tmp_path):
    with fft.record() as recording:
        options = {"cpp.enable_kernel_profile": True}
        compiled = torch.compile(lambda x: x.sin() @ x, options=options)
        compiled(x := torch.ones(3, 3))
    with torch.profiler.profile() as profiler:
        compiled(x)
    (generated,) = (each.name for each in profiler.events() if each.name.startswith("graph_"))
    recording.save_html(tmp_path / "r.html")
    page = show((tmp_path / "r.html").read_text())
    for name, kernel in {generated: "cpp_fused_sin_0", "aten::mm": "extern_kernels.mm"}.items():
        assert name in {each.name for each in profiler.events()}
        page.fill("#search", name)
        page.keyboard.press("Enter")
        expect(page.locator("#stack > h2")).to_have_text(f"forward kernel {kernel}")
    expect(page.locator("#stack .message")).to_contain_text("-> float32[3, 3]")
