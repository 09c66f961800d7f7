import importlib
import linecache
import os
import pickle
import sys
import zipfile

import pytest

from support import python, run_code

SOURCE = "from support import both\n\ndef capture():\n    return both()  # {}\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load_from(folder=tmp_path):
        monkeypatch.syspath_prepend(folder)
        return importlib.import_module("sample")

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield load_from
    sys.modules.pop("sample", None)


@pytest.mark.parametrize(
    "content",
    [
        SOURCE.format("é").replace("\n", "\r\n").encode(),
        SOURCE.format("é").encode("utf-8-sig"),
        ("# coding: latin-1\n" + SOURCE.format("é")).encode("latin-1"),
        ("\f\n" + SOURCE.format("é")).rstrip().encode(),
    ],
    ids=["crlf", "bom", "latin-1", "form feed and no last newline"],
)
def test_encodings_in_an_odd_folder(tmp_path, load, content):
    folder = tmp_path / "my módels 模型"
    folder.mkdir()
    (folder / "sample.py").write_bytes(content)
    stack, expected = load(folder).capture()
    assert stack.format() == expected
    assert stack[-1].line == "return both()  # é"


def test_a_path_that_is_not_valid_unicode():
    namespace = {}
    exec(compile(SOURCE, "bad\udcff.py", "exec"), namespace)
    stack, expected = namespace["capture"]()
    assert stack.format() == expected


def test_missing_source(tmp_path, load):
    (tmp_path / "sample.py").write_text(SOURCE.format(""))
    module = load()
    (tmp_path / "sample.py").unlink()
    stack, expected = module.capture()
    assert stack.format() == expected
    assert stack[-1].line == ""


def test_an_edited_and_reloaded_file(tmp_path, load):
    (tmp_path / "sample.py").write_text(SOURCE.format("old"))
    module = load()
    before, _ = module.capture()
    saved = pickle.dumps(before)
    (tmp_path / "sample.py").write_text(SOURCE.format("newer"))
    after, expected = importlib.reload(module).capture()
    assert after.format() == expected
    assert after[-1].line.endswith("newer")
    assert before[-1].line == pickle.loads(saved)[-1].line == "return both()  # old"


@pytest.mark.parametrize("name", ["<cell>", "/no/such/ipykernel/123.py"])
def test_a_redefined_notebook_cell(name, monkeypatch):
    for version in ("first", "second"):
        source, namespace = SOURCE.format(version), {}
        monkeypatch.setitem(linecache.cache, name, (0, None, source.splitlines(True), name))
        exec(compile(source, name, "exec"), namespace)
        assert namespace["capture"]()[0][-1].line.endswith(version)


def test_a_zip_import_that_is_then_replaced(tmp_path, load):
    for version in ("first", "the second"):
        with zipfile.ZipFile(tmp_path / "code.zip", "w") as archive:
            archive.writestr(
                "sample.py", f"import fastframes\nstack = fastframes.extract()  # {version}\n"
            )
        sys.modules.pop("sample", None)
        assert load(tmp_path / "code.zip").stack[-1].line.endswith(version)


def test_code_from_the_command_line_and_the_prompt():
    check = "print(fastframes.extract().format() == traceback.extract_stack().format())\n"
    assert run_code("import fastframes, traceback\n" + check) == "True\n"
    prompt = python("-i", input="import fastframes, traceback\n" + check, env={"HOME": os.devnull})
    assert prompt.stdout == "True\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1"])
def test_formatting_imports_nothing(tmp_path, encoding):
    """A child that is forked during another thread's import would wait for it for ever."""
    source = "# coding: latin-1\n" * (encoding == "latin-1") + "stack = fastframes.extract()  # é\n"
    (tmp_path / "sample.py").write_text(source, encoding)
    code = """
        import sys, fastframes
        exec(compile("stack = fastframes.extract()", "sample.py", "exec"))
        known = set(sys.modules)
        stack.format(), stack.filter(), stack.summary(), str(stack), stack[-1].line
        print(set(sys.modules) - known)
    """
    assert run_code(code, cwd=tmp_path) == "set()\n"
