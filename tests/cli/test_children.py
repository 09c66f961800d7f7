"""`fastframes run` follows the processes that a script starts, and changes none of them."""

import json
import os
import sys
import tempfile
import venv

import pytest

from support import python

# Each way traces a line of its own. FX needs no Dynamo, which takes seconds to import.
WAYS = """
    import multiprocessing, os, subprocess, sys
    import torch

    def trace(way):
        torch.fx.symbolic_trace(lambda x: getattr(x, f"by_{way}")())

    def in_child(method, function, *args):
        child = multiprocessing.get_context(method).Process(target=function, args=args)
        child.start()
        child.join()

    if __name__ == "__main__" and sys.argv[1:]:
        trace(sys.argv[1])
    elif __name__ == "__main__":
        trace("parent")
        for method in ("fork", "spawn", "forkserver"):
            in_child(method, trace, method)
        in_child("fork", in_child, "fork", trace, "grandchild")
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply(trace, ["terminated_pool"])
        if os.fork() == 0:
            trace("raw_fork")
            os._exit(0)
        os.wait()
        subprocess.run(f"{sys.executable} {__file__} shell", shell=True, check=True)
        print(os.getpid(), flush=True)
        os.execv(sys.executable, [sys.executable, __file__, "execv"])
"""
BREAKS = """
    import os, sys, threading
    import torch

    def function(x):
        print(end="")
        return x + 1

    def breaks():
        torch.compile(function, backend="eager")(torch.ones(2))
"""


def report_in(folder, name="r.json"):
    return json.loads((folder / name).read_text())


def nodes_in(report):
    return sorted(each["name"] for each in report["findings"] if each["kind"] == "node")


@pytest.mark.slow(in_ci=True)
def test_each_way_to_start_a_process_is_part_of_the_one_report(start, tmp_path):
    arguments = ("-m", "fastframes", "run", "--json", "r.json", "script.py")
    with tempfile.TemporaryDirectory() as temporary:  # A socket's path must be short.
        command = start(*arguments, script=WAYS, env={"TMPDIR": temporary})
        status, stderr = command.end()
        assert [name for name in os.listdir(temporary) if name.startswith("fastframes")] == []
    ways = "execv fork forkserver grandchild parent raw_fork shell spawn terminated_pool"
    assert nodes_in(report := report_in(tmp_path)) == [f"by_{way}" for way in ways.split()]
    assert (status, report.get("gap"), report.get("draft")) == (0, None, None)
    assert stderr.count("fastframes:") == 1
    assert "watched compiles in 8 processes" in stderr
    assert int(command.process.stdout.read()) == command.process.pid == report["processes"][0]["id"]
    assert [path.name for path in tmp_path.glob("*.json")] == ["r.json"]


def test_no_children_leaves_them_and_the_environment_alone(cli, tmp_path):
    script = """
        import os, subprocess, sys, torch
        torch.fx.symbolic_trace(lambda x: x.parent())
        if os.fork() == 0:
            torch.fx.symbolic_trace(lambda x: x.child())
            sys.exit()
        os.wait()
        subprocess.run([sys.executable, "-c", "import os; print(*os.environ)"])
    """
    result = cli("run", "--no-children", "--json", "r.json", "script.py", script=script)
    assert nodes_in(report_in(tmp_path)) == ["parent"]
    assert "PATH" in result.stdout
    assert "FASTFRAMES" not in result.stdout


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("os._exit(0)", 1),
        ("os.execv(sys.executable, [sys.executable, '-c', 'raise SystemExit(3)'])", 3),
        ("os.execvp('true', ['true'])", 1),
    ],
)
@pytest.mark.slow_but_for(2)
def test_the_gate_checks_a_script_that_skips_its_exit_handlers(cli, tmp_path, ending, status):
    options = ("--json", "r.json", "--fail-on", "graph_break")
    result = cli("run", *options, "script.py", script=f"{BREAKS}\n    breaks()\n    {ending}")
    assert result.returncode == status
    assert "graph_break" in {each["kind"] for each in report_in(tmp_path)["findings"]}
    assert 'script.py:5  print(end="")' in result.stderr


def test_a_program_that_is_not_python_replaces_the_script_as_usual(start, tmp_path):
    script = """
        import os
        try:
            os.execv("script.py", ["script.py"])
        except PermissionError:
            os.execvp("sh", ["sh", "-c", "echo $$; exit 4"])
    """
    env = {"TMPDIR": str(tmp_path)}
    command = start("-m", "fastframes", "run", "--json=r.json", "script.py", script=script, env=env)
    status, stderr = command.end()
    assert (status, stderr.count("fastframes:")) == (4, 1)
    assert int(command.process.stdout.read()) == command.process.pid
    assert "draft" not in report_in(tmp_path)


def test_a_child_that_dies_is_a_gap_only_if_it_had_something_to_report(cli, tmp_path):
    script = """
        import os, signal, sys, torch
        if os.fork() == 0:
            if sys.argv[1] == "traces":
                torch.fx.symbolic_trace(lambda x: x + 1)
            os.kill(os.getpid(), signal.SIGKILL)
        os.wait()
    """
    command = ("run", "--fail-on", "graph_break", "--min-compiles", "0", "script.py")
    assert cli(*command, "idles", script=script).returncode == 0
    result = cli(*command, "traces")
    assert result.returncode == 1
    assert "cannot tell: process " in result.stderr
    assert "died or still ran before it reported" in result.stderr


@pytest.mark.slow(in_ci=True)
def test_children_have_the_same_options(cli, tmp_path):
    script = """
        import multiprocessing, torch, layers

        def work():
            hidden = layers.negative(torch.ones(200, 200))
            (hidden @ hidden).neg().log().sum().item()

        if __name__ == "__main__":
            torch.ones(2).sum().item()
            for method in ("fork", "spawn"):
                child = multiprocessing.get_context(method).Process(target=work)
                child.start()
                child.join()
                print(child.exitcode)
    """
    options = ("--find-nans", "--profile", "--exclude", "layers", "--json", "r.json")
    result = cli("run", *options, "script.py", script=script, layers="def negative(x): return -x")
    assert (result.returncode, result.stdout) == (0, "1\n1\n")
    summary = result.stderr.partition("fastframes: ")[2]
    assert summary.startswith("script.py: 2 NaNs,")
    assert summary.partition("The job went on after these\n")[2].count("by aten.log at ") == 2
    assert "script.py:5 " in summary.partition("Time and memory on 2 child processes")[2]
    assert "layers.py" not in (tmp_path / "r.json").read_text()


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.slow_but_for(1)
def test_a_loaders_worker_is_not_slowed_but_its_compiles_count(cli, tmp_path, method):
    script = f"""{BREAKS}
    def collate(batch):
        (torch.zeros(()) / 0).item()
        hooks = "fastframes.torch" in sys.modules
        if batch == ["compiles"]:
            breaks()
        return hooks, sys.gettrace(), len(sys._current_frames()) - threading.active_count()

    if __name__ == "__main__":
        options = dict(num_workers=1, collate_fn=collate, multiprocessing_context="{method}")
        options["persistent_workers"] = True
        loader = torch.utils.data.DataLoader(["idles", "compiles"], **options)
        print(next(iter(list(loader))))
    """
    options = ("--find-nans", "--profile", "--fail-on", "graph_break")
    result = cli("run", *options, "script.py", script=script)
    assert result.returncode == 1
    assert "1 graph break, and the limit is 0" in result.stderr
    assert "no NaN in" in result.stderr
    assert result.stdout == f"({method == 'fork'}, None, 0)\n"


def test_a_child_without_torch_does_not_import_us_and_keeps_its_sitecustomize(cli, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("print('customized')")
    script = """
        import os, subprocess, sys
        code = "import sys; print(sys.path, 'fastframes' in sys.modules)"
        subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": "site"})
    """
    result = cli("run", "script.py", script=script)
    assert result.stdout.startswith("customized\n")
    assert result.stdout == python("script.py", cwd=tmp_path).stdout


def test_a_child_that_lacks_fastframes_runs_as_it_would(cli, tmp_path):
    venv.create(tmp_path / "bare")
    (tmp_path / "torch.py").write_text("print('imported')")
    script = (
        "import subprocess\nsubprocess.run(['bare/bin/python', '-c', 'import torch'], check=True)"
    )
    result = cli("run", "script.py", script=script)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (0, "imported\n", 1)


def test_a_command_below_another_reports_to_both(cli, tmp_path):
    inner = [sys.executable, "-m", "fastframes", "run", "--json", "inner.json", "traces.py"]
    traces = "import torch\ntorch.fx.symbolic_trace(lambda x: -x)"
    script = f"import subprocess\nsubprocess.run({inner})"
    cli("run", "--json", "r.json", "script.py", script=script, traces=traces)
    assert nodes_in(report_in(tmp_path)) == nodes_in(report_in(tmp_path, "inner.json")) == ["neg"]


def test_the_program_sees_no_thread_handler_or_wrapper_of_ours(cli, tmp_path):
    script = """
        import os, pickle, signal, sys, tempfile, threading, warnings
        warnings.simplefilter("error")
        print(threading.enumerate() == [threading.main_thread()], tempfile.tempdir)
        print(signal.getsignal(signal.SIGTERM), signal.signal(signal.SIGHUP, signal.SIG_IGN))
        print(signal.set_wakeup_fd(-1), pickle.loads(pickle.dumps(os._exit)) is os._exit, os.execv)
        sys.stdout.flush()
        if (child := os.fork()) == 0:
            signal.pause()
        os.kill(child, signal.SIGTERM)
        print(os.wait()[1])
    """
    result = cli("run", "script.py", script=script)
    assert result.stdout == python("script.py", cwd=tmp_path).stdout != ""
    assert os.listdir(tmp_path) == ["script.py"]
