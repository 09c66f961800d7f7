"""Profiles on the command line: the table, the files, and comparing them."""

import json
import re

import pytest

from support import python

SCRIPT = """
import os, time, torch

def layer(x):
    wide = x.repeat(int(os.environ["REPEATS"]))
    time.sleep(float(os.environ["SLEEP"]))
    return wide.sin().sum()

x = torch.ones(1024, requires_grad=True)
loss = layer(x)
loss.backward()
"""


def fastframes(folder, *arguments, **env):
    return python("-m", "fastframes", *arguments, cwd=folder, env=env)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, results = tmp_path_factory.mktemp("profiles"), []
    for name, top, repeats, sleep in (("old", "", "2", "0.1"), ("new", "\n\n", "8", "0.6")):
        (folder / "train.py").write_text(top + SCRIPT)
        outputs = ("--json", f"{name}.json", "--speedscope", f"{name}.flames")
        results.append(
            fastframes(
                folder, "run", "--profile", *outputs, "train.py", REPEATS=repeats, SLEEP=sleep
            )
        )
    return folder, results[0]


def test_the_table_has_time_and_memory_alone_and_through_calls(runs):
    folder, result = runs
    alone, through = result.stderr.split("Time and memory, through calls")
    assert (result.returncode, "profiler_start" in result.stderr) == (0, False)
    assert re.search(
        r"train.py:5 +[\d.]+ \w?s +[\d.]+ \w?s +8.00 KiB +[\d.]+ KiB +layer\s+wide = ", alone
    )
    assert re.search(r"train.py:6 +\d+ ms +layer\s+time.sleep", alone)
    assert re.search(r"paused the program for [\d.]+ \w?s", through)
    assert re.search(r"train.py:10 .* 8.00 KiB .*\s+loss = layer\(x\)", through)
    assert (
        fastframes(folder, "report", "old.json").stderr
        == result.stderr[result.stderr.index("fastframes:") :]
    )


def test_each_measure_is_a_flame_graph(runs):
    document = json.loads((runs[0] / "old.flames").read_text())
    profiles = {each["name"]: each for each in document["profiles"]}
    assert list(profiles) == ["run_seconds", "allocated_bytes", "saved_bytes", "peak_bytes"]
    saved, frames = profiles["saved_bytes"], document["shared"]["frames"]
    weights = zip(saved["samples"], saved["weights"], strict=True)
    assert ([10, 5], 8192) in [([frames[n]["line"] for n in path], size) for path, size in weights]
    assert (saved["unit"], saved["endValue"]) == ("bytes", sum(saved["weights"]))


def test_diff_follows_moved_lines_and_keeps_its_status(runs):
    result = fastframes(runs[0], "diff", "old.json", "new.json")
    time, saved, _ = re.split("Saved for backward|Held at the peak", result.stdout)
    assert result.returncode == 0
    assert re.search(r"train.py:8 +\+\d+ ms +\d+ ms -> \d+ ms +time.sleep", time)
    assert re.search(r"train.py:7 +\+24.0 KiB +8.00 KiB -> 32.0 KiB", saved)


def test_ranks_are_compared_by_time(runs):
    document = json.loads((runs[0] / "old.json").read_text())
    tree, frames = document["profile"]["tree"], document["frames"]
    for row in (row for group in document["profile"]["costs"] for row in group["rows"]):
        row[1] += 5 * (row[0] >= 0 and frames[tree[row[0]][1]][1] == 6)
    (runs[0] / "slow.json").write_text(json.dumps(document))
    _, rows = fastframes(runs[0], "report", "old.json", "slow.json").stderr.split("differ most")
    assert re.search(r"train.py:6 +\d+ ms on file 1 +5.\d+ s on file 2", rows)
    assert rows.count("train.py") == 1


def test_a_redacted_profile_has_no_folder_or_source(runs):
    fastframes(
        runs[0], "report", "--redact", "--json", "r.json", "--speedscope", "r.flames", "old.json"
    )
    for text in ((runs[0] / name).read_text() for name in ("r.json", "r.flames")):
        assert "saved_bytes" in text
        assert str(runs[0]) not in text
        assert "wide" not in text


@pytest.mark.parametrize("amount", [-1, "1", None, float("nan")])
def test_a_damaged_profile_is_refused(runs, amount, tmp_path):
    document = json.loads((runs[0] / "old.json").read_text())
    document["profile"]["costs"][0]["rows"][0][1] = amount
    (tmp_path / "bad.json").write_text(json.dumps(document))
    result = fastframes(tmp_path, "report", "bad.json")
    assert (result.returncode, f"damaged: {amount!r} is no number" in result.stderr) == (2, True)
