"""Of all the errors and exits in a job's ranks, the summary must start with the one at fault."""

import textwrap

import pytest

# As under torchrun, each rank is a script of its own, and one's failure stops the other.
LAUNCHER = """
    import os, subprocess, sys

    ranks = [
        subprocess.Popen([sys.executable, "job.py"], env=os.environ | {"RANK": each})
        for each in "01"
    ]
    if os.wait()[1]:
        for each in ranks:
            each.terminate()
    for each in ranks:
        each.wait()
"""
JOB = """
import datetime, functools, os, signal, sys, time
import torch, torch.distributed as dist

rank = int(os.environ["RANK"])
dist.init_process_group("gloo", f"file://{os.getcwd()}/store", None, 2, rank)
group = dist.new_group(timeout=datetime.timedelta(seconds=3))
dist.barrier()

def train(fault):
    if rank == 1:
        fault()
    dist.all_reduce(torch.ones(1), group=group)

def hang():
    time.sleep(100)  # the fault

def fail():
    1 / 0  # the fault

def leave():
    sys.exit(3)  # the fault

def die(*why):
    sys.exit(1)
"""
HUNG, FAILED = "the others were waiting for rank 1", "rank 1 failed first, with ZeroDivisionError"
EXITED = "rank 1 failed first, with SystemExit"
CASES = {
    "a hang below an error that was got over": (
        """
        try:
            open("no checkpoint")
        except FileNotFoundError:
            train(hang)
            sys.exit(0)
        """,
        HUNG,
    ),
    "an error that is logged before an exit": (
        """
        try:
            train(fail)
        except Exception as error:
            print(error)
            sys.exit(1)
        """,
        FAILED,
    ),
    "an error that is handed to a function that exits": (
        """
        try:
            train(fail)
        except Exception as error:
            die(error)
        """,
        FAILED,
    ),
    "an error that is logged before os._exit": (
        """
        try:
            train(fail)
        except Exception:
            os._exit(1)
        """,
        FAILED,
    ),
    "an exit below an error that was got over": (
        """
        try:
            open("no checkpoint")
        except FileNotFoundError:
            train(leave)
        """,
        EXITED,
    ),
    "a collective before an error is raised again": (
        """
        try:
            rank and fail()
        except ZeroDivisionError:
            dist.barrier(group)
            raise
        time.sleep(100)
        """,
        FAILED,
    ),
    "a timeout that is wrapped in another error": (
        """
        try:
            train(hang)
        except RuntimeError as error:
            raise ValueError("training has failed") from error
        """,
        HUNG,
    ),
    "an exit from a handler of SIGTERM": (
        """
        signal.signal(signal.SIGTERM, lambda *args: sys.exit(1))
        train(hang)
        """,
        HUNG,
    ),
    "an exit from a handler that is a partial": (
        """
        signal.signal(signal.SIGTERM, functools.partial(die, "stopped"))
        train(hang)
        """,
        HUNG,
    ),
    "an exit after a timeout": (
        """
        try:
            train(hang)
        except RuntimeError:
            die()
        """,
        HUNG,
    ),
    "an exit that is stopped in its cleanup": (
        """
        try:
            train(leave)
        finally:
            time.sleep(100 * rank)
        """,
        "rank 1 was stopped while it handled SystemExit",
    ),
    "the built-in exit, from no handler": (
        """
        signal.signal(signal.SIGTERM, lambda *args: sys.exit(1))
        train(lambda: exit(3))  # the fault
        """,
        EXITED,
    ),
}


def summary_of(start, code):
    job = JOB + textwrap.dedent(code)
    command = start("-m", "fastframes", "run", "script.py", script=LAUNCHER, job=job)
    stderr = command.end()[1]
    return stderr[stderr.rindex("fastframes: ") :]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_summary_starts_with_the_fault(start, case):
    code, verdict = CASES[case]
    headline, _, sections = summary_of(start, code).partition("\n\n")
    assert verdict in " ".join(headline.split())
    rows = sections.split("\n")
    remarks = [n for n, row in enumerate(rows) if row.startswith("  rank 1")]
    assert "# the fault" in rows[remarks[0 if verdict != HUNG else -1] + 1]
    assert "Then rank 0" not in sections


@pytest.mark.slow
def test_ranks_that_catch_an_exit_and_then_succeed_have_not_failed(start):
    code = """
        def main():
            try:
                leave()
            except SystemExit:
                return train(lambda: None) or dist.barrier()

        raise SystemExit(main())
    """
    assert "fail" not in summary_of(start, code)
