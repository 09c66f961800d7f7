"""What is reported of a process that hangs, or is killed."""

import json
import signal

import pytest

RUN = ("-m", "fastframes", "run", "--json", "r.json")
# One native loop makes both calls, so no signal is handled between them.
HANGS = """
    import functools, operator, os, threading, time

    def serve():
        threading.Event().wait()  # the thread

    def natively(call):
        announce = functools.partial(os.write, 1, b"hanging\\n")
        list(map(operator.methodcaller("__call__"), [announce, call]))  # the hang

    threading.Thread(target=serve, name="server", daemon=True).start()
"""
WITHOUT_THE_GIL = f"""{HANGS}
    import torch
    torch.fx.symbolic_trace(lambda x: -x)
    natively(functools.partial(torch._C.Future.wait, torch.futures.Future()))
"""


def places_in(report):
    """For each thread, the comment on its innermost line."""
    threads = [
        each for each in report["processes"][0]["threads"] if report["stacks"][each["stack"]]
    ]
    lines = (report["frames"][report["stacks"][each["stack"]][-1]][-1] for each in threads)
    return {t["name"]: line.partition("# ")[2] for t, line in zip(threads, lines, strict=True)}


@pytest.mark.parametrize(
    ("script", "number"),
    [
        (f"{HANGS}\n    natively(functools.partial(time.sleep, 1000))", signal.SIGTERM),
        (f"{HANGS}\n    natively(functools.partial(time.sleep, 1000))", signal.SIGHUP),
        # Python itself sleeps through a Ctrl-C that comes just before a sleep.
        (f"{HANGS}\n    while os.write(1, b'\\n'): time.sleep(0.1)  # the hang", signal.SIGINT),
        (WITHOUT_THE_GIL, signal.SIGTERM),
    ],
    ids=["SIGTERM", "SIGHUP", "SIGINT", "in native code"],
)
def test_after_a_signal_the_report_has_where_each_thread_stood(start, tmp_path, script, number):
    command = start(*RUN, "script.py", script=script)
    command.process.stdout.readline()
    command.process.send_signal(number)
    status, stderr = command.end()
    report = json.loads((tmp_path / "r.json").read_text())
    assert (status, report.get("draft")) == (-number, None)
    assert places_in(report) == {"": "the hang", "server": "the thread"}
    summary = stderr.partition("Where each thread stood\n")[2]
    assert (
        summary.index("# the hang") < summary.index("thread server") < summary.index("# the thread")
    )


def test_a_process_that_never_gives_up_the_gil_still_dies_of_sigterm(start):
    command = start(
        *RUN, "script.py", script=f"{HANGS}\n    natively(functools.partial(sum, range(10**15)))"
    )
    command.process.stdout.readline()
    command.process.terminate()
    assert command.end()[0] == -signal.SIGTERM


def test_a_handler_that_chains_to_the_earlier_one_is_not_killed_by_ours(start, tmp_path):
    script = """
        import signal
        def handler(*args):
            if callable(earlier):
                earlier(*args)
            print("handled", flush=True)
        earlier = signal.signal(signal.SIGTERM, handler)
        signal.raise_signal(signal.SIGTERM)
        signal.signal(signal.SIGTERM, earlier)
        signal.raise_signal(signal.SIGTERM)  # the end
    """
    command = start(*RUN, "script.py", script=script)
    assert (command.end()[0], command.process.stdout.read()) == (-signal.SIGTERM, "handled\n")
    assert places_in(json.loads((tmp_path / "r.json").read_text())) == {"": "the end"}


def test_a_hung_job_can_be_read_and_sigkill_leaves_a_draft(start, cli, tmp_path):
    (tmp_path / "r.json").write_text('{"of": "an earlier run"}')
    command = start(*RUN, "script.py", script=WITHOUT_THE_GIL, env={"TMPDIR": str(tmp_path)})
    command.process.stdout.readline()
    assert json.loads((tmp_path / "r.json").read_text())["draft"]
    report = command.report_once("r.json", lambda report: places_in(report).get("") == "the hang")
    assert command.process.poll() is None
    command.process.kill()
    assert (report["draft"], [each["name"] for each in report["findings"]]) == (True, ["neg"])
    summary = cli("report", "r.json").stderr
    assert summary.startswith("fastframes: script.py: DRAFT;")
    assert "# the thread" in summary
    diff = cli("diff", "r.json", "r.json")
    assert (diff.returncode, "it is a draft" in diff.stdout) == (2, True)


def test_a_stuck_process_that_outlives_ctrl_c_writes_all_its_files(start, tmp_path):
    command = start(*RUN, "--html", "r.html", "script.py", script=WITHOUT_THE_GIL)
    command.process.stdout.readline()
    command.report_once("r.json", lambda report: places_in(report).get("") == "the hang")
    command.process.send_signal(signal.SIGINT)
    command.report_once("r.json", lambda _: (tmp_path / "r.html").exists())
    assert "# the hang" in (tmp_path / "r.html").read_text()
    assert command.process.poll() is None


def test_a_script_that_handles_ctrl_c_goes_on_and_has_one_summary(cli, tmp_path):
    script = """
        import signal, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            time.sleep(2)
    """
    result = cli("run", "--json", "r.json", "script.py", script=script)
    assert (result.returncode, result.stderr.count("fastframes:")) == (0, 1)
    assert "draft" not in json.loads((tmp_path / "r.json").read_text())


@pytest.mark.slow(in_ci=True)
def test_the_first_line_tells_a_clean_run_from_a_blind_one_and_from_a_nan(cli):
    def first_line(code):
        result = cli("run", "--find-nans", "script.py", script=f"import torch\n{code}")
        return result.stderr.partition("fastframes: script.py: ")[2].partition("\n")[0]

    rest = "nothing was compiled; watched compiles and NaNs"
    assert first_line("torch.ones(1).item()") == f"no NaN in 2 operations; {rest}"
    assert first_line("") == f"no operation ran to be checked; {rest}"
    died = "ended with FloatingPointError; 1 NaN"
    assert first_line("torch.ones(1).neg().log().item()") == f"{died}, {rest}"


def test_a_signal_that_the_program_waits_for_or_meant_for_a_child_does_not_end_it(cli):
    script = """
        import asyncio, multiprocessing, os, signal, time, torch

        def worker():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

        async def serve():
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, print, "told to stop")
            (child := multiprocessing.get_context("fork").Process(target=worker)).start()
            child.join()
            await asyncio.sleep(0.1)

        asyncio.run(serve())
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        os.kill(os.getpid(), signal.SIGUSR1)
        time.sleep(0.5)
        print(signal.sigwait([signal.SIGUSR1]).name)
    """
    result = cli("run", "script.py", script=script, env={"OPENBLAS_NUM_THREADS": "1"})
    assert (result.returncode, result.stdout) == (0, "SIGUSR1\n")


def test_an_error_on_its_way_is_told_and_a_childs_hides_no_hang(cli):
    script = """
        import signal, subprocess, sys
        subprocess.run([sys.executable, "-c", "import torch, no_such_module"])
        try:
            1 / 0  # the error
        finally:
            signal.raise_signal(signal.SIGTERM)  # the cleanup
    """
    summary = cli("run", "script.py", script=script).stderr.partition("fastframes: ")[2]
    assert summary.startswith("script.py: ended by SIGTERM")
    assert (
        summary.index("# the error")
        < summary.index("# the cleanup")
        < summary.index("no_such_module")
    )


def test_signals_during_the_report_do_not_lose_it(cli, tmp_path):
    script = """
        import signal, sys
        signal.signal(signal.SIGINT, signal.default_int_handler)

        class Interrupting:
            def find_spec(self, name, *args):
                if name == "jinja2" and self in sys.meta_path:
                    sys.meta_path = [each for each in sys.meta_path if each is not self]
                    signal.raise_signal(signal.SIGINT)
                    signal.raise_signal(signal.SIGTERM)

        sys.meta_path.insert(0, Interrupting())
    """
    result = cli("run", "--html", "r.html", "script.py", script=script)
    assert (result.returncode, result.stderr.count("\n")) == (-signal.SIGTERM, 1)
    assert (tmp_path / "r.html").exists()
