"""What a profile costs, and how much of the time it puts on the right line, beside its peers."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import contests
import fastframes.torch as fft
import known_model

ROOT = Path(__file__).parent


def torchs_profiler(**options):
    return torch.profiler.profile(profile_memory=True, **options)


def timed(step, steps):
    start = time.perf_counter()
    for _ in range(steps):
        step()
    return time.perf_counter() - start


def contestants(step, steps, in_all):
    def ours():
        with fft.enabled(), fft.record():  # Switching hooks on is paid once in a program.
            start = time.perf_counter()
            with fft.profile() as recording:
                seconds = timed(step, steps)
                pauses = recording._profiler._own_seconds
            recording.by_line("run_seconds")
            return time.perf_counter() - start if in_all else seconds - pauses

    def torchs():
        start = time.perf_counter()
        with torchs_profiler(with_stack=True) as profiler:
            seconds = timed(step, steps)
        profiler.events()
        return time.perf_counter() - start if in_all else seconds

    return {"plain": lambda: timed(step, steps), "fastframes": ours, "torch": torchs}


@pytest.mark.parametrize("in_all", [False, True], ids=["the step itself", "in all"])
def test_small_transformer(race, in_all):
    race(contestants(contests.training_step()(), 30, in_all), rounds=7)


def test_outside_the_steps_that_are_measured(race):
    step = contests.training_step()()

    def ours():
        with fft.profile(steps=range(2, 4)):
            timed(step, 5)
            return timed(step, 50)

    def plain():
        timed(step, 5)
        return timed(step, 50)

    race({"plain": plain, "fastframes": ours}, rounds=21)


def test_distilgpt2(race):
    import transformers

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6))
    tokens = torch.randint(50_000, (8, 128))
    race(contestants(lambda: model(tokens, labels=tokens).loss.backward(), 1, True), rounds=13)


def by_fastframes():
    with fft.profile() as recording:
        known_model.train()
    return recording.by_line("run_seconds")


def by_torch():
    """Each operator goes to the innermost frame of the model's file in its stack."""
    with torchs_profiler(with_stack=True) as profiler:
        known_model.train()
    lines = {}
    for event in (each for each in profiler.events() if each.name.startswith("aten::")):
        frame = event
        while frame and "known_model.py(" not in frame.name:
            frame = frame.cpu_parent
        if frame:
            place = (known_model.__file__, int(frame.name.partition("(")[2].partition(")")[0]))
            lines[place] = lines.get(place, 0) + event.self_cpu_time_total
    return lines


def by_scalene(folder):
    output = folder / "scalene.json"
    command = [sys.executable, "-m", "scalene", "run", "--cpu-only", "-o", output, "known_model.py"]
    start = time.perf_counter()
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    print(f"Scalene's whole run took {time.perf_counter() - start:.1f} s")
    files = json.loads(output.read_text())["files"]
    (own,) = (each for name, each in files.items() if name.endswith("known_model.py"))
    kinds = ("n_cpu_percent_python", "n_cpu_percent_c", "n_sys_percent")
    return {
        (known_model.__file__, line["lineno"]): sum(line[kind] for kind in kinds)
        for line in own["lines"]
        if "import" not in line["line"]
    }


def test_share_on_the_right_line(race, tmp_path):
    """The truth comes from timing each line by itself, forward and backward."""
    truth = known_model.seconds_by_line()

    def share(lines):
        total, whole = sum(lines.values()), sum(truth.values())
        found = {
            lineno: time for (file, lineno), time in lines.items() if file == known_model.__file__
        }
        return sum(min(time / whole, found.get(line, 0) / total) for line, time in truth.items())

    peers = {
        "fastframes": by_fastframes,
        "torch": by_torch,
        "scalene": lambda: by_scalene(tmp_path),
    }
    race({name: lambda peer=peer: 100 * share(peer()) for name, peer in peers.items()}, 1, unit="%")
