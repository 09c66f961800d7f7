"""`Recording.check` and `--fail-on`."""

import runpy
import subprocess
import sys

import pytest
import torch

import fastframes.torch as fft
from fastframes._cli import main
from fastframes.torch._recorder import describe
from support import FAULT, FIXTURES

GATED = FIXTURES / "gated.py"
BREAKS = """
import torch

def f(x):
    x = x + 1
    print(end="")
    return x * 2

def main():
    torch.compile(f, backend="eager")(torch.ones(2))

torch.compile(lambda x: -x, backend="eager")(torch.ones(2))  # Torch cannot finish loading at exit.
"""


@pytest.fixture(scope="module")
def recording():
    torch.compiler.reset()
    with fft.record() as recording:
        runpy.run_path(str(GATED))
    torch.compiler.reset()
    return recording


@pytest.mark.parametrize(
    ("name", "count", "line", "reason"),
    [
        ("graph_breaks", 3, 'gated.py:7  print(end="")', "builtin operator `print`"),
        ("recompiles", 1, "gated.py:19  return x * factor", "factor == True (now False)"),
        ("specializations", 1, "gated.py:23  return x.view(2, 4)", "L['x'].size()[0]"),
        ("eager", 1, "gated.py:29  torch._dynamo.graph_break()", "the frame was skipped"),
    ],
)
def test_a_limit_is_the_most_allowed(recording, name, count, line, reason):
    recording.check(**{name: count})
    with pytest.raises(AssertionError) as failed:
        recording.check(**{name: count - 1})
    title, first_line, first_reason, *_ = str(failed.value).splitlines()
    assert title.startswith(f"{count} ")
    assert title.endswith(f"and the limit is {count - 1}:")
    assert first_line.endswith(line)
    assert reason in first_reason
    assert str(failed.value).count("the limit is") == 1


def test_all_that_is_over_is_listed_at_once(recording):
    recording.check()
    with pytest.raises(AssertionError, match=r"(?s)3 graph breaks.*1 eager fallback") as failed:
        recording.check(eager=0, specializations=None, recompiles=1, graph_breaks=0)
    assert "recompile" not in str(failed.value)


@pytest.mark.parametrize(
    ("limit", "error"), [(-1, ValueError), ("0", TypeError), (False, TypeError)]
)
def test_a_wrong_limit_is_refused(recording, limit, error):
    with pytest.raises(error, match="recompiles"):
        recording.check(recompiles=limit)


def test_a_check_inside_the_block_sees_what_has_happened_so_far():
    compiled = torch.compile(lambda x: x + 1, backend="eager")
    with fft.record() as recording:
        compiled(torch.ones(2))
        recording.check(recompiles=0)
        compiled(torch.ones(2).double())
        with pytest.raises(AssertionError, match="dtype mismatch"):
            recording.check(recompiles=0)


def test_fail_on_lists_only_the_kinds_that_it_was_given(cli, tmp_path):
    result = cli("run", "--fail-on", "recompile", "--fail-on=eager", "--json", "r.json", GATED)
    verdict = result.stderr.partition("fastframes: --fail-on fails this run.")[2]
    assert result.returncode == 1
    assert "gated.py:19  return x * factor" in verdict
    assert "1 eager fallback" in verdict
    assert "print(end=" not in verdict
    assert result.stderr.count("Slowest to compile") == 1
    assert (tmp_path / "r.json").exists()


@pytest.mark.parametrize(
    ("kinds", "ending", "status"),
    [
        ("recompile,specialization,eager", "main()", 0),
        ("graph_break", "main(); raise SystemExit", 1),
        ("graph_break", "main(); raise SystemExit(7)", 7),
        ("graph_break", "import threading; threading.Timer(0.2, main).start()", 1),
        ("graph_break", "import atexit; atexit.register(main)", 1),
    ],
)
@pytest.mark.slow_but_for(2)
def test_the_status_under_fail_on(cli, kinds, ending, status):
    result = cli("run", "--fail-on", kinds, "script.py", script=BREAKS + ending)
    assert result.returncode == status, result.stderr
    assert ("fails this run" in result.stderr) == (status == 1)


def test_fail_on_passes_a_script_that_compiles_nothing_only_if_that_is_meant(cli):
    script = "import sys; print(sys.argv[1:])"
    blind = cli("run", "--fail-on", "recompile", "script.py", "--fail-on", script=script)
    assert (blind.returncode, blind.stdout) == (1, "['--fail-on']\n")
    assert "Nothing was compiled, so nothing was checked." in blind.stderr
    assert "give --min-compiles 0" in blind.stderr
    assert cli("run", "--fail-on", "eager", "--min-compiles", "0", "script.py").returncode == 0
    assert cli("run", "--min-compiles", "1", "script.py").returncode == 1
    assert cli("run", "--min-compiles", "-1", "script.py").returncode == 2


def test_a_failing_gate_loses_no_data_of_the_scripts(cli, tmp_path):
    script = "unclosed = open('log', 'w')\nunclosed.write('kept')"
    assert cli("run", "--fail-on", "eager", "script.py", script=script).returncode == 1
    assert (tmp_path / "log").read_text() == "kept"


@pytest.mark.parametrize("limit", ["graph_breaks", "specializations", "eager", "cudagraph_skips"])
def test_check_fails_if_nothing_was_compiled_unless_only_recompiles_are_limited(limit):
    if limit == "cudagraph_skips" and torch.__version__ < "2.13":
        pytest.skip("this torch cannot show them")
    with fft.record() as recording:
        pass
    with pytest.raises(AssertionError, match=r"Nothing was compiled.*give min_compiles=0"):
        recording.check(**{limit: 0}, recompiles=0)
    recording.check(**{limit: 0}, min_compiles=0)
    recording.check(recompiles=0)


def test_an_unknown_kind_is_refused_before_the_script_runs(cli):
    result = cli("run", "--fail-on", "graph_breaks", "script.py", script="print('ran')")
    assert (result.returncode, result.stdout) == (2, "")
    assert "unknown kind 'graph_breaks'; the kinds are graph_break, recompile" in result.stderr


def test_min_compiles_counts_those_that_succeeded():
    with fft.record() as recording:
        torch.compile(lambda x: x + 1, backend="eager", disable=True)(torch.ones(2))
        recording.check(graph_breaks=0, min_compiles=0)
        with pytest.raises(AssertionError, match=r"0 compiles succeeded, and min_compiles is 1"):
            recording.check(min_compiles=1)
        torch.compile(lambda x: x, backend="eager")(torch.ones(2))
        with pytest.raises(AssertionError, match="it has no tensor operation"):
            recording.check(min_compiles=1)
        torch.compile(lambda x: x + 2, backend="eager")(torch.ones(2))
    recording.check(min_compiles=1)
    with pytest.raises(ValueError, match="min_compiles"):
        recording.check(min_compiles=-1)


@pytest.mark.has_faults
@pytest.mark.filterwarnings("ignore:fastframes")
def test_no_gate_passes_after_a_fault_and_the_next_recording_is_whole(monkeypatch, tmp_path):
    def record(name):
        with fft.record() as recording:
            fft.symbolic_trace(lambda x: x + 1)
        recording.save_json(tmp_path / name, redact=True)
        return recording

    with monkeypatch.context() as patched:
        patched.setattr(describe, "nodes", None)
        for name in ("warned", "not warned again"):
            with pytest.raises(RuntimeError, match=r"cannot check .* had a fault: TypeError"):
                record(name).check(recompiles=0)
    record("whole").check(recompiles=0)
    assert main(["diff", str(tmp_path / "whole"), str(tmp_path / "warned")]) == 2
    assert main(["diff", str(tmp_path / "warned"), str(tmp_path / "whole")]) == 0
    fft.uninstall()


def test_uninstalling_leaves_a_gap():
    with fft.record() as recording:
        fft.uninstall()
    with pytest.raises(RuntimeError, match="`uninstall` was called"):
        recording.check(recompiles=0)


def test_fail_on_and_the_marker_fail_after_a_fault(tmp_path):
    (tmp_path / "test_it.py").write_text(f"""
import pytest, torch
from {describe.__package__} import describe

@pytest.mark.fastframes(recompiles=0)
def test_it():
    describe.nodes = None
    torch.fx.symbolic_trace(lambda x: x + 1)

if __name__ == "__main__":
    test_it()
""")
    for command, verdict in (
        (["fastframes", "run", "--fail-on", "recompile"], "--fail-on cannot tell: fastframes had"),
        (["pytest"], "cannot check this recording: fastframes had a fault"),
    ):
        result = subprocess.run(
            [sys.executable, "-m", *command, "test_it.py"],
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert (result.returncode, FAULT in result.stdout) == (1, True)
        assert verdict in result.stdout
