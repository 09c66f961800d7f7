"""A launcher stops every rank when one fails, so its signal may find others failing too."""

import json

import pytest

RUN = ("-m", "fastframes", "run", "--json", "r.json")


def comment_at(report, place):
    """The comment on the innermost line of an error or a thread."""
    stack = report["stacks"][place["stack"]] if place else []
    return report["frames"][stack[-1]][-1].partition("# ")[2] if stack else None


def rank_0_at_many_moments(start, tmp_path, fault):
    """Runs a job again and again, and stops rank 0 ever later after its error, until it ends first.

    Returns the report, and the process of that rank from each run.
    """
    script = f"""
        import itertools, math, os, signal, sys
        import torch, torch.distributed as dist

        def stop_after(native_calls):
            calls = itertools.count(1)

            def count(frame, event, _):
                if event == "c_return" and next(calls) == native_calls:
                    signal.raise_signal(signal.SIGTERM)

            sys.setprofile(lambda frame, event, _: event == "c_exception" and sys.setprofile(count))

        def train(rank, native_calls, connected):
            store = f"file://{{os.getcwd()}}/store{{native_calls}}"
            dist.init_process_group("gloo", store, None, 2, rank)
            connected.wait()
            if rank == 0:
                stop_after(native_calls)
                {fault}  # the fault

        for native_calls in (int(1.7**power) for power in range(1, 100)):
            args = [native_calls, torch.multiprocessing.get_context("fork").Barrier(2)]
            job = torch.multiprocessing.start_processes(train, args, 2, False, start_method="fork")
            if [each.join() or each.exitcode for each in job.processes] == [1, 0]:
                break
    """
    assert start(*RUN, "script.py", script=script, env={"TMPDIR": str(tmp_path)}).end()[0] == 0
    report = json.loads((tmp_path / "r.json").read_text())
    runs = [each for each in report["processes"] if each["rank"] == 0]
    assert {each["ending"] for each in runs} == {"SIGTERM", "exited"}
    return report, runs


@pytest.mark.slow
def test_a_rank_that_has_lost_its_peer_stood_in_that_collective(start, tmp_path):
    report, runs = rank_0_at_many_moments(start, tmp_path, "dist.barrier()")
    threads = [each["threads"][0] for each in runs]
    places = [(comment_at(report, each), each["inside"]) for each in threads]
    assert places == [("the fault", "barrier")] * len(runs)


def test_a_rank_that_has_raised_keeps_its_error(start, tmp_path):
    report, runs = rank_0_at_many_moments(start, tmp_path, "math.sqrt(-1)")
    errors = [comment_at(report, each["failure"] or each["handling"]) for each in runs]
    assert errors == ["the fault"] * len(runs)


def errors_of_child(start, tmp_path, code):
    """The comments at the error that ended a child that got SIGTERM, and at one that it handled."""
    child = f"""
        import atexit, signal, sys
        import torch

        def stop(*args):
            signal.raise_signal(signal.SIGTERM)

        {code.lstrip()}
    """
    script = """
        import signal, subprocess, sys
        subprocess.run([sys.executable, "child.py"])
        signal.raise_signal(signal.SIGTERM)  # Or a child with no error is left out of the report.
    """
    start(*RUN, "script.py", script=script, child=child).end()
    report = json.loads((tmp_path / "r.json").read_text())
    _, process = report["processes"]
    assert process["ending"] == "SIGTERM"
    return comment_at(report, process["failure"]), comment_at(report, process["handling"])


@pytest.mark.parametrize(
    "code",
    [
        "atexit.register(stop); 1 / 0  # the fault",
        pytest.param("atexit.register(stop); sys.exit(3)  # the fault", marks=pytest.mark.slow),
        pytest.param("sys.excepthook = stop; 1 / 0  # the fault", marks=pytest.mark.slow),
    ],
)
def test_a_child_that_is_stopped_after_its_script_has_failed(start, tmp_path, code):
    assert errors_of_child(start, tmp_path, code) == ("the fault", None)


@pytest.mark.slow
def test_an_exit_that_the_script_has_caught_is_no_failure(start, tmp_path):
    code = """
        try:
            sys.exit(3)  # no fault
        except SystemExit:
            pass
        stop()
    """
    assert errors_of_child(start, tmp_path, code) == (None, None)


@pytest.mark.slow
def test_an_error_is_still_handled_after_its_cleanup_has_lost_a_peer(start, tmp_path):
    code = """
        try:
            try:
                1 / 0  # the fault
            finally:
                raise torch.distributed.DistNetworkError("Connection closed by peer")
        finally:
            stop()
    """
    assert errors_of_child(start, tmp_path, code) == (None, "the fault")
