import json
import os
import pty
import py_compile
import re
import signal
import subprocess
import sys

import pytest

from support import ROOT, python

TRACES = "import torch\ntorch.fx.symbolic_trace(lambda x: x + 1)\n"
INTROSPECTS = """
    import atexit, pickle, sys, threading

    class Thing:
        pass

    print(sys.argv, sys.path[0], __name__, __file__, __package__, __spec__ and __spec__.name)
    print(type(pickle.loads(pickle.dumps(Thing()))), "torch" in sys.modules)
    threading.Timer(0.05, lambda: print(sys.modules["__main__"].Thing)).start()
    atexit.register(print, "at exit")
"""


def line_of(text):
    lines = (ROOT / "examples/slow_compile.py").read_text().split("\n")
    return f"examples/slow_compile.py:{next(n for n, line in enumerate(lines, 1) if text in line)} "


def test_the_table(example):
    result, _ = example
    assert result.stdout == "".join(f"torch.Size([{n}, 16])\n" for n in (4, 5, 8))
    assert "\x1b" not in result.stderr
    notable, slowest = result.stderr.split("Slowest to compile\n")
    for text, made in [
        ("scores.max()", "1 graph break"),
        ("x.view(8, 16)", "1 specialization"),
        ("chosen = ", "unbacked symbol"),
        ("torch._check", "runtime assert"),
        ("x.shape[0] > 6", "1 recompile"),
    ]:
        assert any(made in row for row in notable.split("\n") if line_of(text) in row)
    assert "2 <= x.size()[0] <= 6 (now 8)" in notable
    assert "dynamo" in slowest.split("\n")[1]


@pytest.mark.parametrize("program", [["app/main.py"], ["-m", "app.main"], ["-mapp"], ["app"]])
def test_a_program_runs_as_under_python(cli, tmp_path, program):
    (tmp_path / "app").mkdir()
    command = [*program, "--html", "x", "--", "-m", "a b"]
    ours = cli(
        "run", "--json=r.json", *command, **{"app/main": INTROSPECTS, "app/__main__": INTROSPECTS}
    )
    assert ours.stdout == python(*command, cwd=tmp_path).stdout
    assert ours.stdout.endswith("at exit\n")
    assert (ours.returncode, ours.stderr.count("\n")) == (0, 1)
    assert "nothing was watched, since torch was not imported" in ours.stderr


@pytest.mark.parametrize(
    "ending",
    [
        "raise SystemExit(3)",
        "raise SystemExit('why')",
        "1 / 0",
        "raise KeyboardInterrupt",
        "def broken(",
    ],
)
def test_exit_status_and_traceback_are_pythons(cli, tmp_path, ending):
    ours = cli("run", "--json", "r.json", "script.py", script=ending)
    plain = python("script.py", cwd=tmp_path)
    assert ours.returncode == plain.returncode != 0
    assert ours.stderr.partition("fastframes: ")[0] == plain.stderr
    assert (tmp_path / "r.json").exists()


@pytest.mark.parametrize(
    ("ending", "status", "failure"),
    [
        ("os.chdir('/'); sys.stderr = None; 1 / 0", 1, "ZeroDivisionError"),
        ("signal.raise_signal(signal.SIGINT)", -signal.SIGINT, "KeyboardInterrupt"),
        ("signal.raise_signal(signal.SIGTERM)", -signal.SIGTERM, None),
    ],
)
def test_the_report_is_written_however_it_ends(cli, tmp_path, ending, status, failure):
    # A shell starts a background job with Ctrl-C ignored.
    heed = "signal.signal(signal.SIGINT, signal.default_int_handler)"
    script = f"{TRACES}import os, signal, sys\n{heed}\n{ending}"
    result = cli("run", "--json", "r.json", "--html", "r.html", "script.py", script=script)
    report = json.loads((tmp_path / "r.json").read_text())
    assert result.returncode == status
    assert [finding["name"] for finding in report["findings"]] == ["add"]
    assert (report["failure"] or {}).get("type") == failure
    assert "script.py:2 " in result.stderr
    assert (tmp_path / "r.html").exists()


def test_a_script_that_sets_up_torch_or_uses_fastframes_itself(cli):
    script = """
        import importlib.util, os
        importlib.util.find_spec("torch")
        os.environ["TORCHDYNAMO_VERBOSE"] = "1"
        import fastframes.torch as fft, torch
        print(torch._dynamo.config.verbose, set(fft.status().values()), end=" ")
        print(type(torch.__loader__).__name__)
        fft.symbolic_trace(lambda x: -x)
    """
    result = cli("run", "script.py", script=script, rich="raise SystemExit('the wrong rich')")
    assert result.stdout == "True {'active'} SourceFileLoader\n"
    assert "script.py:7 " in result.stderr


def test_a_forked_child_writes_no_report(cli):
    result = cli("run", "script.py", script="import os\nif os.fork():\n    os.wait()")
    assert result.stderr.count("fastframes:") == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--json", "no/such/r.json", "script.py"], "cannot write"),
        (["--html", ".", "script.py"], "Is a directory"),
        (["--html", "script.py", "script.py"], "also reads or writes"),
        (["--html", "r", "--json", "r", "script.py"], "also reads or writes"),
        (["--exclude", "no_such_package", "script.py"], "no_such_package"),
        (["--json", "script.py", "-m", "script"], "Python source"),
        (["missing.py"], "cannot open missing.py"),
        ([], "name a script"),
    ],
)
def test_bad_usage_is_refused_before_the_script_starts(cli, tmp_path, arguments, cause):
    result = cli("run", *arguments, script="print('ran')")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert cause in result.stderr
    assert os.listdir(tmp_path) == ["script.py"]


def test_a_failed_write_leaves_the_older_file_whole(cli, tmp_path):
    (tmp_path / "r.html").write_text("older")
    script = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    outputs = ("--html", "r.html", "--json", "r.json")
    result = cli("run", *outputs, "script.py", script=script, env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert "cannot write" in result.stderr
    assert (tmp_path / "r.html").read_text() == "older"
    assert sorted(os.listdir(tmp_path)) == ["r.html", "r.json", "script.py"]


def test_a_compiled_script_and_a_report_on_redirected_output(tmp_path):
    (tmp_path / "script.py").write_text("print('ran')")
    py_compile.compile(tmp_path / "script.py", tmp_path / "script.pyc")
    command = [sys.executable, "-m", "fastframes", "run", "--json", "/dev/stdout", "script.pyc"]
    with (tmp_path / "log").open("w") as log:
        subprocess.run(command, stdout=log, cwd=tmp_path, check=True)
    assert (tmp_path / "log").read_text().startswith('ran\n{"format"')


def test_exclude_and_redact(cli, tmp_path):
    script = """
        import torch, layers
        torch.compile(lambda x: layers.secret(x), backend="eager")(torch.ones(2))
        open(__file__ + "x")
    """
    layers = "def secret(x):\n    print(end='')\n    return x.sin()"
    options = ("--exclude", "layers", "--redact", "--json", "r.json", "--html", "r.html")
    result = cli("run", *options, tmp_path / "script.py", script=script, layers=layers)
    table = result.stderr.partition("fastframes: ")[2]
    assert "script.py:2 " in table
    for text in (table, (tmp_path / "r.json").read_text(), (tmp_path / "r.html").read_text()):
        assert not [leak for leak in (str(tmp_path), "layers.py", "secret(x)") if leak in text]


def test_a_narrow_terminal_gets_colour_and_whole_locations(example):
    reader, writer = pty.openpty()
    command = [sys.executable, "-m", "fastframes", "report", example[1] / "r.json"]
    env = {"COLUMNS": "20", "TERM": "xterm", "PATH": os.environ["PATH"]}
    with subprocess.Popen(command, stderr=writer, env=env, cwd="/"):
        output = b""
        while b"no line" not in output:
            output += os.read(reader, 65536)
    os.close(reader)
    os.close(writer)
    assert f"\x1b[36m{ROOT}/{line_of('scores.max()').strip()}".encode() in output


@pytest.mark.parametrize(
    ("flag", "ending", "error"),
    [
        ("--detect-anomaly", "y += 1\ny.sum().backward()", "RuntimeError"),
        ("--find-nans", "(y * 0).sum().backward()", "FloatingPointError"),
    ],
)
def test_a_backward_passs_fault_is_placed_at_its_forward_line(tmp_path, flag, ending, error):
    pytest.importorskip("torch")
    script = tmp_path / "train.py"
    script.write_text(
        "import torch\n"
        "assert not torch.is_anomaly_check_nan_enabled()\n"
        "x = torch.zeros(2, requires_grad=True)\n"
        f"y = x.sqrt()\n{ending}\n"
    )
    result = python("-m", "fastframes", "run", flag, script)
    assert result.returncode == 1
    assert f"It ended with {error} at " in result.stderr
    assert re.search(r"(It ended with \w+|Its cause is) at \S*train.py:4\b", result.stderr)
    assert "_cli" not in result.stderr
    assert "runpy" not in result.stderr
