"""The jobs, the ways to watch them, and running one in one such way."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from fastframes._cli._inputs import load

FOLDER = Path(__file__).parent


class Job(NamedTuple):
    launcher: tuple[str, ...] = ()  # What follows `python`. It takes a script, or `-m`.
    needs: tuple[str, ...] = ()
    ranks: int = 1
    trains: bool = True
    is_command_first: bool = True  # Whether `fastframes run` starts the launcher, or the reverse.


class Mode(NamedTuple):
    flags: str  # For `fastframes run`.
    blocks: str  # For a notebook, which has no command. The first gives the recording.


_TORCHRUN = (
    *("-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"),
    *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--redirects=3", "--log-dir=ranks"),
)
_ACCELERATE = (
    *("-m", "accelerate.commands.launch", "--num_processes=1", "--num_machines=1"),
    *("--mixed_precision=bf16", "--dynamo_backend=no"),
)
JOBS = {
    "plain_loop": Job(),
    "trainer_with_lora": Job(needs=("accelerate", "peft", "transformers")),
    "lightning_fit": Job(needs=("lightning",)),
    "accelerate_script": Job(_ACCELERATE, needs=("accelerate", "transformers")),
    "lightning_ddp": Job(needs=("lightning",), ranks=2),
    "spawned_ranks": Job(ranks=2),
    "ddp": Job(_TORCHRUN, ranks=2, is_command_first=False),
    "fsdp2": Job(_TORCHRUN, ranks=2),
    "serving_threads": Job(needs=("transformers",), trains=False),
    "notebook": Job(needs=("ipykernel", "nbclient")),
}

_ANOMALY = "fft.enabled() torch.autograd.set_detect_anomaly(True,False)"
MODES = {
    "record": Mode("", "fft.record()"),
    "profile": Mode("--profile", "fft.profile()"),
    "find_nans": Mode("--find-nans", "fft.find_nans()"),
    "find_lost_gradients": Mode("--find-lost-gradients", "fft.find_lost_gradients()"),
    "detect_anomaly": Mode("--detect-anomaly", f"fft.record() {_ANOMALY}"),
    "together": Mode(
        "--profile --find-nans --find-lost-gradients --detect-anomaly",
        f"fft.profile() {_ANOMALY} fft.find_nans() fft.find_lost_gradients()",
    ),
}

_ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    # Each run compiles for itself, so that the hooks are at work. Built kernels are still shared.
    "TORCHINDUCTOR_FX_GRAPH_CACHE": "0",
    "TORCHINDUCTOR_AUTOGRAD_CACHE": "0",
    # Without these, two plain runs on a GPU would differ.
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
    "TORCHINDUCTOR_DETERMINISTIC": "1",
}
_SECONDS_UNTIL_HUNG = 900


class Case(NamedTuple):
    job: str
    how: str  # "eager" or "compiled"
    mode: str | None  # None for a plain run.

    def __str__(self):
        return f"{self.job}-{self.how}-{self.mode or 'plain'}"

    @property
    def plain(self):
        return self._replace(mode=None)

    def has(self, flag):
        return flag in MODES[self.mode].flags.split()


class Rank(NamedTuple):
    """What one process of a run has left."""

    stdout: str
    stderr: str
    outcome: dict  # From `witness.finish`.
    report: object  # None for a plain run.


class Run(NamedTuple):
    status: int
    folder: Path
    ranks: list[Rank]
    stderr: str  # The first process's.


def run(case, folder):
    with open(folder / "stdout.log", "w") as stdout, open(folder / "stderr.log", "w") as stderr:
        process = subprocess.Popen(
            [sys.executable, *_arguments(case)],
            stdout=stdout,
            stderr=stderr,
            cwd=folder,
            env=os.environ | _ENVIRONMENT,
            start_new_session=True,
        )
    try:
        status = process.wait(_SECONDS_UNTIL_HUNG)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
    ranks = [_left_by(rank, case, folder, status) for rank in range(JOBS[case.job].ranks)]
    return Run(status, folder, ranks, (folder / "stderr.log").read_text())


def _arguments(case):
    program = [str(FOLDER / "programs" / f"{case.job}.py"), f"--{case.how}"]
    mode = MODES.get(case.mode)
    if case.job == "notebook":
        return [str(FOLDER / "run_notebook.py"), mode.blocks if mode else "", *program]
    outputs = ["--json", "report.json", "--html", "report.html"]
    command = ["-m", "fastframes", "run", *outputs, *mode.flags.split()] if mode else []
    job = JOBS[case.job]
    starters = (command, job.launcher) if job.is_command_first else (job.launcher, command)
    return [*starters[0], *starters[1], *program]


def _left_by(rank, case, folder, status):
    is_alone = JOBS[case.job].ranks == 1
    logs = folder if is_alone else next(folder.glob(f"ranks/*/*/{rank}"), folder)
    stdout, stderr = ((logs / f"{name}.log").read_text() for name in ("stdout", "stderr"))
    outcome = folder / f"outcome{rank}.json"
    report = folder / ("report.json" if is_alone else f"report.rank{rank}.json")
    if not outcome.exists() or (case.mode and not report.exists()):
        errors = "\n".join(log.read_text()[-6000:] for log in folder.rglob("stderr.log"))
        raise AssertionError(f"{case} has ended early, with status {status}:\n{errors}")
    written = load(report, takes_models=False) if case.mode else None
    return Rank(stdout, stderr, json.loads(outcome.read_text()), written)
