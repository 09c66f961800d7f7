"""Each job does the same in every mode as when it runs plain, and the mode has watched it.

To say what a job must report, add a test that takes `run` and reads `run(Case(...)).ranks`.
"""

import itertools
import re

import pytest
import torch

from fastframes._cli._inputs import load
from fastframes.report._collectives import first_parting
from jobs.launching import JOBS, MODES, Case
from support import FAULT

pytestmark = pytest.mark.slow

CASES = list(itertools.starmap(Case, itertools.product(JOBS, ["eager", "compiled"], MODES)))
ON_A_GPU = [
    c
    for c in CASES
    if c.job not in ("notebook", "lightning_ddp") and c.mode in ("profile", "find_nans")
]
STEPS = 60
IN_CI = [
    Case("plain_loop", "eager", "profile"),
    Case("plain_loop", "eager", "find_nans"),
    Case("trainer_with_lora", "eager", "together"),
    Case("fsdp2", "eager", "together"),
    Case("notebook", "compiled", "together"),
]
# In a quarter of a job, beyond what the plain run adds.
MOST_GROWTH = {
    "heap bytes": 1 << 20,
    "heap bytes of a worker": 1 << 18,
    "device bytes": 0,
    "Python objects": 1000,
}


def each_case(where=lambda case: True):
    anywhere = [
        pytest.param(case, id=str(case), marks=pytest.mark.slow(in_ci=case in IN_CI))
        for case in filter(where, CASES)
    ]
    on_a_gpu = [
        pytest.param(case, id=f"gpu-{case}", marks=pytest.mark.gpu)
        for case in filter(where, ON_A_GPU)
    ]
    return pytest.mark.parametrize("case", anywhere + on_a_gpu)


def twins(run, case):
    """Each rank of the plain run, with that of the watched one."""
    return zip(run(case.plain).ranks, run(case).ranks, strict=True)


def until_done(output):
    before, done, _ = output.partition("The job is done.")
    assert done
    return before


def messages(stderr):
    """Logs start with a time and a process, and threads write them in any order."""
    return {re.sub(r"\d+", "0", line) for line in until_done(stderr).splitlines()}


def growth(amounts):
    """What any later quarter adds to the one before, so that caches that fill once are no leak.

    A quarter counts by its lowest amount, since memory rises until each flush, and during a draft.
    It may start at any step, since those come by the clock.
    """
    size = len(amounts) // 4
    lowest = [min(amounts[n : n + size]) for n in range(size, len(amounts) - size + 1)]
    return min(later - earlier for earlier, later in zip(lowest, lowest[size:], strict=False))


def comment_on(frame):
    return frame.line.partition("  # ")[2]


def comments_in(error):
    return re.findall(r"  # (the \w+)$", error["text"], re.MULTILINE)


def lines_with(report, measure, phase):
    """The comments of the lines that have some of a measure."""
    costs = (c for c in report.costs() if (c.measure, c.phase) == (measure, phase) and c.amount > 0)
    return {comment_on(cost.where.stack[-1]) for cost in costs if cost.where}


@each_case()
def test_results_are_equal(run, case):
    for plain, watched in twins(run, case):
        for what in ("losses", "weights", "random state"):
            assert watched.outcome[what] == plain.outcome[what], what
        assert "nan" not in str(plain.outcome["losses"])


@each_case()
def test_output_and_status_are_equal(run, case):
    assert run(case).status == run(case.plain).status == 0
    for plain, watched in twins(run, case):
        assert until_done(watched.stdout) == until_done(plain.stdout)
        assert messages(watched.stderr) == messages(plain.stderr)
        assert FAULT not in watched.stderr


@each_case()
def test_memory_is_flat(run, case):
    for plain, watched in twins(run, case):
        for what, amounts in watched.outcome["memory"].items():
            allowed = max(growth(plain.outcome["memory"][what]), 0) + MOST_GROWTH[what]
            assert growth(amounts) <= allowed, (what, amounts)


@each_case()
def test_it_is_recorded(run, case):
    for rank in run(case).ranks:
        assert (rank.report.gap, rank.report.failure) == ("", None)
        nodes = [each for each in rank.report.findings if each.kind == "node" and each.where]
        lines = {comment_on(each.where.stack[-1]) for each in nodes}
        assert "the trace" in lines
        assert ("the gain" in lines) == (case.how == "compiled")


@each_case(lambda case: case.has("--profile"))
def test_it_is_profiled(run, case):
    phases = ["forward", "backward"] if JOBS[case.job].trains else ["forward"]
    has_lines = case.how == "eager" or torch.__version__ >= "2.13"
    for rank in run(case).ranks:
        assert "the end" in lines_with(rank.report, "run_seconds", "forward")
        on_device = ["device_seconds"] * (rank.outcome["device"] == "cuda")
        for measure in ("run_seconds", "allocated_bytes", *on_device):
            for phase in phases:
                lines = lines_with(rank.report, measure, phase)
                is_exact = has_lines and (case.how == "eager" or measure != "allocated_bytes")
                assert "the gain" in lines if is_exact else lines, (measure, phase)


@each_case()
def test_only_find_nans_stops_at_a_planted_nan(run, case):
    for plain, watched in twins(run, case):
        assert plain.outcome["error for a NaN"] is None
        error = watched.outcome["error for a NaN"]
        if case.has("--find-nans"):
            assert error["type"] == "FloatingPointError", error["text"]
            assert comments_in(error) == ["the root"], error["text"]
            steps = STEPS // 2 if case.job == "accelerate_script" else STEPS  # It accumulates.
            step = f"in step {steps}" if JOBS[case.job].trains and case.job != "plain_loop" else ""
            assert re.search(rf"parts.py:\d+, in layer [\w.]+, {step}", error["text"]), error[
                "text"
            ]
        else:
            assert error is None


@each_case(lambda case: case.has("--find-lost-gradients"))
def test_no_gradient_is_lost(run, case):
    for rank in run(case).ranks:
        assert [each for each in rank.report.findings if each.kind == "lost_gradient"] == []
        assert rank.report.watched.passes >= STEPS * JOBS[case.job].trains


@each_case(lambda case: case.has("--detect-anomaly"))
def test_a_planted_error_in_backward_has_its_forward_line(run, case):
    for plain, watched in twins(run, case):
        without, error = (rank.outcome["error in backward"] for rank in (plain, watched))
        assert error["type"] == without["type"] == "RuntimeError"
        assert "the sine" in comments_in(error)
        assert comments_in(without) == []


@each_case(lambda case: case.job not in ("notebook", "ddp"))
def test_a_job_has_one_summary_and_one_report(run, case):
    whole, ranks = load(run(case).folder / "report.json", takes_models=False), run(case).ranks
    (first_line,) = re.findall("^fastframes: .*", run(case).stderr, re.MULTILINE)
    assert ("NaN" in first_line) == case.has("--find-nans")
    assert (whole.gap, whole.is_draft) == ("", False)
    assert len(whole.findings) == sum(len(rank.report.findings) for rank in ranks)
    assert len(list(run(case).folder.glob("report*.json"))) == 1 + len(ranks) * (len(ranks) > 1)


@each_case(lambda case: JOBS[case.job].ranks > 1)
def test_ranks_have_run_the_same_collectives(run, case):
    processes = [rank.report.processes[0] for rank in run(case).ranks]
    assert all(len(each.groups[0].collectives) > 60 for each in processes)
    assert first_parting(processes) is None


@each_case(lambda case: case.job == "serving_threads" and case.has("--profile"))
def test_a_pools_threads_have_their_own_lines(run, case):
    profile = run(case).ranks[0].report.profile
    (pool,) = (group for group in profile.threads if not group.only_waited)
    assert pool.size == 3
    lines = {comment_on(c.where.stack[-1]) for c in profile.costs if c.thread and c.where}
    assert "the gain" in lines


@each_case(lambda case: case.job == "notebook" and case.has("--profile"))
def test_a_notebooks_lines_are_named_by_their_cells(run, case):
    report = run(case).ranks[0].report
    assert "def train(steps):" in report.sources["Cell [3]"].values()
    assert not [name for name in report.sources if re.search(r"ipykernel_\d", name)]


@each_case(lambda case: case.has("--profile") and JOBS[case.job].trains)
def test_a_profile_has_the_steps_and_the_layers_and_finds_no_leak(run, case):
    for rank in run(case).ranks:
        profile = rank.report.profile
        assert len(profile.steps.steady) >= 20
        assert profile.steps.ended_by == "the optimizer's step"
        assert profile.leaks == ()
        kinds = {cost.kind for cost in profile.modules if cost.steady and cost.phase == "backward"}
        assert "Gain" in kinds or (case.how == "compiled" and torch.__version__ < "2.13")
    if case.how == "eager":
        most = 3e6 if case.job in ("trainer_with_lora", "lightning_fit") else 1.5e6
        assert max(each.stat().st_size for each in run(case).folder.glob("report*.json")) < most
