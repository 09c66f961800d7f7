import os
import shutil
import textwrap

import pytest
from playwright.sync_api import sync_playwright

from support import ROOT, python

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture
def cli(tmp_path):
    """Runs the command in a scratch folder, after writing the given scripts there."""

    def run(*args, env=None, **scripts):
        for name, code in scripts.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(code).lstrip())
        return python("-m", "fastframes", *args, cwd=tmp_path, env=env)

    return run


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """One run of the example: its result, and the folder with r.json and r.html."""
    folder = tmp_path_factory.mktemp("example")
    outputs = ("--json", folder / "r.json", "--html", folder / "r.html")
    result = python("-m", "fastframes", "run", *outputs, "examples/slow_compile.py", cwd=ROOT)
    assert result.returncode == 0, result.stderr
    return result, folder


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM and not os.environ.get("CI"):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def show(browser, tmp_path):
    page, problems = browser.new_page(), []
    page.on("pageerror", problems.append)
    page.on("dialog", problems.append)
    page.on("request", lambda request: request.url.startswith("file:") or problems.append(request))

    def show_html(html):
        (tmp_path / "page.html").write_text(html)
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield show_html
    page.close()
    assert problems == []


@pytest.fixture
def page(show, example):
    return show((example[1] / "r.html").read_text())
