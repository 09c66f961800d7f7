"""NaNs and lost gradients under the command: the summary, the gate, `diff` and the page."""

import json

import pytest

from fastframes._cli import main
from support import python

SCRIPT = """
import sys, torch
encoder, head = torch.nn.Linear(2, 2), torch.nn.Linear(2, 1)
is_faulty = "faulty" in sys.argv
for step in range(3):
    hidden = encoder(torch.ones(2))
    hidden = hidden.detach() if is_faulty else hidden
    head(hidden).sum().backward()
    huge = torch.tensor(100.0 * is_faulty).exp()
    metric = huge * 0
    metric.item()
print("the end")
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    (folder / "train.py").write_text(SCRIPT)
    gate = ("-m", "fastframes", "run", "--fail-on", "nan,lost_gradient")
    return folder, {
        name: python(*gate, "--json", f"{name}.json", "train.py", name, cwd=folder)
        for name in ("sound", "faulty")
    }


def test_the_gate_turns_the_search_on_and_lets_the_script_end(runs):
    sound, faulty = runs[1].values()
    assert (sound.returncode, faulty.returncode, faulty.stdout) == (0, 1, "the end\n")
    assert "no lost gradient in 3 backward passes" in sound.stderr
    summary = faulty.stderr.partition("fastframes: train.py: ")[2]
    assert summary.startswith("1 NaN, 1 lost gradient")
    for words in ("train.py:10  1 NaN", "3 times, first in step 1", "train.py:7  1 lost gradient"):
        assert words in summary


def test_diff_counts_them_and_does_not_pass_a_run_that_has_not_looked(runs, capsys):
    sound, faulty, blind = (runs[0] / f"{name}.json" for name in ("sound", "faulty", "blind"))
    document = json.loads(sound.read_text())
    document["watched"]["modes"] = ["compiles"]
    blind.write_text(json.dumps(document))
    statuses = [main(["diff", str(a), str(b)]) for a, b in ((sound, faulty), (faulty, sound))]
    assert statuses == [1, 0]
    assert "NaNs 0 -> 1, lost gradients 0 -> 1" in capsys.readouterr().out
    assert main(["diff", str(faulty), str(blind)]) == 2
    assert "it was not watched for NaNs" in capsys.readouterr().out


def test_a_redacted_report_has_no_values(runs):
    faulty, redacted = runs[0] / "faulty.json", runs[0] / "redacted.json"
    assert main(["report", "--redact", "--json", str(redacted), str(faulty)]) == 0
    assert ("[100, 100]" in faulty.read_text(), "[100, 100]" in redacted.read_text()) == (
        True,
        False,
    )
