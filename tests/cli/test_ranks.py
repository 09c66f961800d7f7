"""Jobs of several ranks, on gloo."""

import json

import pytest

TORCHRUN = ["-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
TORCHRUN += ["--local-addr=127.0.0.1"]
RUN = ["-m", "fastframes", "run", "--json", "r.json"]
# Forked ranks share one import of torch, and have no RANK in their environment.
FORKED = """
    import datetime, os, signal, subprocess, sys, tempfile
    import torch, torch.distributed as dist

    def log(loss):
        dist.all_reduce(loss)  # the extra one

    def main(rank, connected):
        timeout = datetime.timedelta(seconds=SECONDS)
        dist.init_process_group("gloo", f"file://{os.getcwd()}/store", None, RANKS, rank)
        group = dist.new_group(timeout=timeout)
        connected.wait()  # A rank that ends at once would break another's setup.
        train(rank, group)

    def launch():
        connected = torch.multiprocessing.get_context("fork").Barrier(RANKS)
        torch.multiprocessing.start_processes(main, [connected], RANKS, start_method="fork")
"""


def summary_in(stderr):
    return stderr[stderr.rindex("fastframes: ") :]


@pytest.mark.slow
def test_two_ranks_of_torchruns_and_where_they_differ(start, cli):
    script = """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")

        def step(x, first):
            x = x + 1
            if first:
                x.sin_()
            return x * 2

        torch.compile(step, backend="eager")(torch.ones(2), dist.get_rank() == 0)
        dist.barrier()
        dist.destroy_process_group()
    """
    status, stderr = start(*TORCHRUN, "--nproc-per-node=2", *RUN, "script.py", script=script).end()
    assert status == 0, stderr
    comparison = cli("report", "r.rank0.json", "r.rank1.json").stderr
    headings = [row for row in comparison.split("\n") if row.startswith("script.py")]
    assert sorted(headings) == ["script.py:6  if first:", "script.py:7  x.sin_()"]
    assert comparison.startswith("fastframes: ranks 0-1 differ at 2 lines")
    assert "agree" in cli("report", "r.rank0.json", "r.rank0.json").stderr


@pytest.mark.slow(in_ci=True)
def test_four_ranks_that_hang_under_torchrun(start, cli, tmp_path):
    script = """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        if dist.get_rank() == 0:
            dist.broadcast(torch.ones(1), 0)
        else:
            dist.broadcast(torch.zeros(1), 0)
        for step in range(5):
            if step == 2 and dist.get_rank() == 2:
                dist.all_reduce(torch.ones(1))  # the extra one
            dist.all_reduce(torch.ones(1))  # the usual one
        dist.barrier()  # the barrier
    """
    command = start(*RUN, *TORCHRUN, "--nproc-per-node=4", "script.py", script=script)

    def all_wait(report):
        insides = [t["inside"] for each in report["processes"][1:] for t in each["threads"]]
        return sorted(insides) == ["all_reduce", *["barrier"] * 3]

    command.report_once("r.json", all_wait)
    command.process.terminate()
    status, stderr = command.end()
    assert (status, stderr.count("fastframes: ")) == (1, 1)
    files = sorted(path.name for path in tmp_path.glob("r.rank*.json"))
    assert files == [f"r.rank{rank}.json" for rank in range(4)]
    for summary in (
        summary_in(stderr),
        cli("report", *files).stderr,
        cli("report", "r.json").stderr,
    ):
        head, cause, places = summary.split("\n\n")
        assert "the ranks hung" in head
        assert "agree" not in summary
        assert [row.strip() for row in cause.split("\n")[1:]] == [
            "rank 2 alone ran all_reduce of float[1]",
            "script.py:9  dist.all_reduce(torch.ones(1))  # the extra one",
            "ranks 0-1, 3 did not.",
        ]
        assert [row.strip() for row in places.strip().split("\n")[1:]] == [
            "rank 2, which got SIGTERM, in all_reduce",
            "script.py:10  dist.all_reduce(torch.ones(1))  # the usual one",
            "ranks 0-1, 3, which got SIGTERM, in barrier",
            "script.py:11  dist.barrier()  # the barrier",
        ]


@pytest.mark.slow(in_ci=True)
def test_a_collectives_timeout_is_a_hang_and_no_failure_of_that_rank(start):
    script = f"""{FORKED}
    RANKS, SECONDS = 2, 3

    def train(rank, group):
        for step in range(3 + rank):
            dist.all_reduce(torch.ones(1), group=group)  # one more batch
        dist.barrier()

    launch()
    """
    summary = summary_in(start(*RUN, "script.py", script=script).end()[1])
    assert "failed first" not in summary
    assert "rank 1 ran all_reduce of float[1]\n" in summary
    assert "rank 1, which failed in a collective, in all_reduce\n" in summary
    assert ", in barrier\n" in summary


def test_a_rank_that_is_stopped_after_losing_its_peer_stood_in_that_collective(start):
    script = f"""{FORKED}
    RANKS, SECONDS = 2, 60

    def train(rank, group):
        if rank == 1:
            os._exit(0)
        try:
            dist.barrier()  # the wait
        except RuntimeError:
            signal.raise_signal(signal.SIGTERM)

    launch()
    """
    command = start(*RUN, "script.py", script=script, env={"TORCH_FR_BUFFER_SIZE": "0"})
    summary = summary_in(command.end()[1])
    assert "Torch recorded no collectives" in summary
    assert "# the wait" in summary.partition("got SIGTERM, in barrier\n")[2].partition("\n")[0]


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        ("torch.ones(1).neg().log().item()", "rank 1 failed first, with FloatingPointError at"),
        ("fail_and_wait(group)", "rank 1 failed first, with ZeroDivisionError at"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "rank 1 died first"),
        ("sys.exit(3)", "rank 1 failed first, with SystemExit at"),
    ],
)
@pytest.mark.slow_but_for(2)
def test_the_first_rank_to_fail_comes_first(start, cli, tmp_path, fault, told):
    script = f"""{FORKED}
    RANKS, SECONDS = 2, 3

    def fail_and_wait(group):
        try:
            1 / 0  # the fault
        finally:
            dist.barrier(group)

    def train(rank, group):
        dist.barrier()
        if rank == 1:
            {fault}  # the fault
        dist.barrier()

    launch()
    """
    stderr = start(*RUN, "--find-nans", "script.py", script=script).end()[1]
    files = cli("report", "--html", "r.html", "r.rank0.json", "r.rank1.json").stderr
    for summary in (summary_in(stderr), files):
        assert told in summary.partition("\n")[0]
        line = summary.partition("The first to fail\n")[2].split("\n")[1]
        assert "# the fault" in line or "kill" in fault
    assert "agree" not in files + (tmp_path / "r.html").read_text().partition("<main>")[0]


@pytest.mark.slow
def test_ddps_join_is_no_collective_out_of_place(start):
    script = f"""{FORKED}
    RANKS, SECONDS = 2, 2

    def train(rank, group):
        net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
        with net.join():
            for step in range(2 + rank):
                net(torch.ones(1)).backward()
        if rank == 0:
            dist.all_reduce(torch.ones(1), group=group)  # the fault
        dist.barrier()

    launch()
    """
    summary = summary_in(start(*RUN, "script.py", script=script).end()[1])
    cause = summary.partition("only some ranks ran\n")[2].partition("\n\n")[0]
    lines = {
        row.split(maxsplit=1)[1] for row in cause.split("\n") if row.startswith("    script.py")
    }
    assert lines == {"dist.all_reduce(torch.ones(1), group=group)  # the fault", "dist.barrier()"}
    assert "Each is a candidate" in cause


@pytest.mark.slow
def test_a_ranks_children_are_in_its_file_and_every_rank_is_in_the_jobs(start, tmp_path):
    script = f"""{FORKED}
    RANKS, SECONDS = 2, 60

    def train(rank, group):
        torch.fx.symbolic_trace(lambda x: getattr(x, f"rank{{rank}}")())
        os.environ.update(RANK=str(rank), WORLD_SIZE="2")
        if rank == 1:
            code = "import torch; torch.fx.symbolic_trace(lambda x: x.child())"
            subprocess.run([sys.executable, "-c", code])
        dist.barrier()
        dist.destroy_process_group()

    launch()
    train = lambda rank, group: torch.fx.symbolic_trace(lambda x: x.again()) and dist.barrier()
    os.chdir(tempfile.mkdtemp(dir="."))
    launch()
    """
    # In a pod, the launcher has a RANK of its own.
    assert (
        start(*RUN, "script.py", script=script, env={"RANK": "0", "WORLD_SIZE": "2"}).end()[0] == 0
    )
    names = {
        path.name: sorted(each["name"] for each in json.loads(path.read_text())["findings"])
        for path in tmp_path.glob("*.json")
    }
    assert names == {
        "r.json": ["again", "again", "child", "rank0", "rank1"],
        "r.rank0.json": ["again", "rank0"],
        "r.rank1.json": ["again", "child", "rank1"],
    }
