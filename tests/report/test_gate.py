"""`Recording.check` and `--fail-on`."""

import runpy

import pytest
import torch

import fastframes.torch as fft
from support import FIXTURES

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
        recording.check(0, 1, None, 0)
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
def test_the_status_under_fail_on(cli, kinds, ending, status):
    result = cli("run", "--fail-on", kinds, "script.py", script=BREAKS + ending)
    assert result.returncode == status, result.stderr
    assert ("fails this run" in result.stderr) == (status == 1)


def test_fail_on_passes_a_script_without_torch(cli):
    result = cli(
        "run",
        "--fail-on",
        "eager",
        "script.py",
        "--fail-on",
        script="import sys; print(sys.argv[1:])",
    )
    assert (result.returncode, result.stdout) == (0, "['--fail-on']\n")


def test_an_unknown_kind_is_refused_before_the_script_runs(cli):
    result = cli("run", "--fail-on", "graph_breaks", "script.py", script="print('ran')")
    assert (result.returncode, result.stdout) == (2, "")
    assert "unknown kind 'graph_breaks'; the kinds are graph_break, recompile" in result.stderr
