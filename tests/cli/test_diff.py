import json
import os
import subprocess
import sys

import pytest

from fastframes._cli import main
from support import FIXTURES, hide, python

SCRIPT = (FIXTURES / "gated.py").read_text()
V1, V2 = (FIXTURES / f"gated.v{version}.json" for version in (1, 2))
SAME = "fastframes: no worse: graph breaks 3 -> 3, recompiles 1 -> 1, specializations 1 -> 1"


@pytest.fixture
def diff(capsys):
    def run(old, new):
        status = main(["diff", str(old), str(new)])
        out, err = capsys.readouterr()
        return status, out.splitlines(), err

    return run


@pytest.fixture(scope="module")
def report_of(tmp_path_factory):
    """Each in a folder of its own."""

    def run(script, *options, env=None):
        folder = tmp_path_factory.mktemp("checkout")
        (folder / "gated.py").write_text(script)
        command = ("run", "--json", "r.json", *options, "gated.py")
        result = python("-m", "fastframes", *command, cwd=folder, env=env)
        assert result.returncode == 0, result.stderr
        return folder / "r.json"

    return run


@pytest.fixture(scope="module")
def baseline(report_of):
    return report_of(SCRIPT)


def test_moved_lines_and_another_folder_make_no_difference(diff, report_of, baseline):
    first, _, rest = SCRIPT.partition("def log():")
    functions, _, calls = rest.partition("torch.compile(step")
    calls, _, last = calls.partition("torch.compile(in_a_loop")
    moved = (
        f"{first}\n\n\ndef log():{functions}torch.compile(in_a_loop{last}torch.compile(step{calls}"
    )
    assert diff(baseline, report_of(moved)) == (0, [f"{SAME}, eager fallbacks 1 -> 1"], "")


def test_one_more_call_of_a_function_that_breaks_is_worse(diff, report_of, baseline):
    worse = report_of(
        SCRIPT.replace("    x = x * 2\n", "    x = x * 2\n    log()  # new\n    x = -x\n")
    )
    status, rows, _ = diff(baseline, worse)
    assert status == 1
    assert rows[0].startswith("fastframes: worse: graph breaks 3 -> 4, recompiles 1 -> 1")
    assert rows[2] == "New: 1 graph break"
    assert rows[3].endswith('gated.py:7  print(end="")')
    assert rows[4].endswith("gated.py:14]")

    status, rows, _ = diff(worse, baseline)
    assert (status, rows[2], len(rows)) == (0, "Gone: 1 graph break", 5)


@pytest.mark.parametrize("kind", ["graph_break", "recompile", "specialization", "eager"])
def test_fewer_of_one_kind_do_not_pay_for_more_of_another(diff, tmp_path, kind):
    def without(name, is_left_out):
        document = json.loads(V2.read_text())
        document["findings"] = [f for f in document["findings"] if not is_left_out(f["kind"])]
        (tmp_path / name).write_text(json.dumps(document))
        return tmp_path / name

    old, new = without("old", lambda k: k == kind), without("new", lambda k: k != kind)
    status, rows, _ = diff(old, new)
    assert status == 1
    assert sum(row.startswith("New: ") for row in rows) == 1
    assert sum(row.startswith("Gone: ") for row in rows) == 3


@pytest.mark.slow
def test_a_recompile_for_another_reason_is_listed_but_no_worse(diff, report_of, baseline):
    other = SCRIPT.replace(
        "(torch.ones(2), factor)", "(torch.ones(2).double() if factor else torch.ones(2), 1)"
    )
    status, rows, _ = diff(baseline, report_of(other))
    assert status == 0
    assert "dtype mismatch" in rows[rows.index("New: 1 recompile") + 2]
    assert "factor == True" in rows[rows.index("Gone: 1 recompile") + 2]


@pytest.mark.slow
def test_of_equal_lines_the_new_one_is_named(diff, report_of, baseline):
    first = SCRIPT.replace("    x = x + 1\n", "    x = x - 1\n    log()\n    x = x + 1\n")
    assert diff(baseline, report_of(first))[1][4].endswith("gated.py:12]")


def test_a_redacted_report_matches_a_whole_one(diff, report_of, baseline):
    redacted = report_of(SCRIPT, "--redact")
    for pair in ((baseline, redacted), (redacted, baseline)):
        assert diff(*pair) == (0, [f"{SAME}, eager fallbacks 1 -> 1"], "")


NEEDS_A_SIZE_IN_THE_BACKEND = """
import torch
from torch._dynamo.utils import counters

@torch.library.custom_op("gate::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2

twice.register_fake(torch.empty_like)

def backward(_, gradient):
    return gradient.view(2, 4).mul(2).flatten()

twice.register_autograd(backward)
x = torch.ones(8, requires_grad=True)
torch.compile(lambda x: twice(x).sum(), dynamic=True)(x).backward()
open("hits", "w").write(str(counters["aot_autograd"]["autograd_cache_hit"]))
"""


@pytest.mark.slow
def test_a_warm_cache_makes_no_difference(diff, report_of, tmp_path):
    env = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    cold, warm = (report_of(NEEDS_A_SIZE_IN_THE_BACKEND, env=env) for _ in range(2))
    assert [run.with_name("hits").read_text() for run in (cold, warm)] == ["0", "1"]
    for pair in ((cold, warm), (warm, cold)):
        status, rows, _ = diff(*pair)
        assert (status, len(rows)) == (0, 1), rows


@pytest.mark.parametrize("pair", [(V1, V2), (V2, V1), (V1, V1)])
def test_versions_1_and_2_of_one_run_agree(diff, pair):
    status, (verdict, remark), _ = diff(*pair)
    assert (status, verdict) == (0, SAME.replace("3 -> 3", "2 -> 2"))
    assert "fallbacks are not compared" in remark


@pytest.mark.slow
def test_a_new_break_shows_against_version_1(diff, report_of):
    worse = report_of(
        SCRIPT.replace("    return x * factor", "    print(x)\n    return x * factor")
    )
    status, rows, _ = diff(V1, worse)
    assert status == 1
    assert rows[rows.index("New: 1 graph break") + 1].endswith("gated.py:19  print(x)")


def test_a_run_that_ended_early_is_pointed_out(diff):
    assert "later run ended with KeyError" in diff(V2, FIXTURES / "report.json")[1][1]


def test_a_run_that_no_longer_compiles_does_not_pass(diff, report_of):
    blind = report_of("pass")
    for earlier in (V1, V2):
        status, rows, _ = diff(earlier, blind)
        assert status == 2
        assert "The earlier run compiled and the later one did not" in "".join(rows)
    assert diff(blind, blind)[0] == 0


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing", "No such file"),
        ("gated.py", "not a JSON"),
        ("checked.pt2", "records no compiles"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(diff, name, cause):
    for pair in ((V2, FIXTURES / name), (FIXTURES / name, V2)):
        status, rows, error = diff(*pair)
        assert (status, rows, error.count("\n")) == (2, [], 1)
        assert name in error
        assert cause in error


def test_it_needs_no_other_package_and_text_stays_text(tmp_path):
    (tmp_path / "new").write_text(V2.read_text().replace("print(end=", r"é\u001b[2J("))
    code = hide("torch", "rich") + "from fastframes._cli import main; sys.exit(main())"
    result = python("-c", code, "diff", V2, tmp_path / "new", env={"PYTHONIOENCODING": "ascii"})
    assert (result.returncode, result.stderr) == (0, "")
    assert r"\xe9\x1b[2J(" in result.stdout


@pytest.mark.skipif(not os.path.exists("/dev/stdin"), reason="needs /dev/stdin")
@pytest.mark.parametrize(
    ("command", "data", "status", "words"),
    [
        (["diff", V2], V2, 0, b"no worse"),
        (["report"], FIXTURES / "checked.pt2", 2, b"must be a file, not a pipe"),
    ],
)
def test_input_from_a_pipe(command, data, status, words):
    arguments = [sys.executable, "-m", "fastframes", *command, "/dev/stdin"]
    result = subprocess.run(arguments, input=data.read_bytes(), capture_output=True, check=False)
    assert result.returncode == status
    assert words in result.stdout + result.stderr
