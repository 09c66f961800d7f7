"""A fault of ours breaks nothing, and nobody misses it: neither the user nor these tests."""

import os
import warnings

import pytest
import torch

import fastframes.torch as fft
import nets
from fastframes.torch._recorder.journal import journal
from support import ROOT, python, run_code


@pytest.fixture
def broken_recorder(monkeypatch):
    monkeypatch.setattr(journal, "add", lambda *findings: 1 / 0)


@pytest.mark.has_faults
@pytest.mark.parametrize("action", ["always", "error"])
def test_a_fault_is_told_once_and_breaks_nothing(broken_recorder, capsys, action):
    def told():
        with warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings(action, "fastframes")
            assert nets.export_checked().module()(torch.tensor(12)).shape == (3, 4)
        return capsys.readouterr().err + "".join(str(warning.message) for warning in caught)

    with fft.record():
        assert told().count("ZeroDivisionError in the patch of torch.export._trace:_export") == 1
        assert "fastframes" not in told()


@pytest.mark.has_faults
def test_status_shows_a_fault_until_uninstall(broken_recorder):
    with fft.record():
        assert fft.status()["recorder"] == "active"
        fft.symbolic_trace(nets.Chain())
        assert fft.status()["recorder"].startswith("active, but: ZeroDivisionError")
    assert fft.status()["recorder"].startswith("not installed, but: ZeroDivisionError")
    assert fft.status()["fx"] == "not installed"
    fft.uninstall()
    assert "recorder" not in fft.status()


FAULTY = f"""
import warnings
import fastframes.torch as fft
from {type(journal).__module__} import journal

def trace_with_a_fault():
    journal.add = None
    with fft.record():
        fft.symbolic_trace(lambda x: x + 1)
"""


@pytest.mark.holds_without_hooks
def test_a_fault_fails_its_test_however_well_it_is_hidden(tmp_path):
    tests = """
def test_faulty():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        trace_with_a_fault()
    fft.uninstall()

def test_sound():
    assert fft.symbolic_trace(lambda x: x + 1)(1) == 2
"""
    (tmp_path / "test_it.py").write_text(FAULTY + tests)
    path = os.pathsep.join([str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])])
    result = python("-m", "pytest", "-p", "hook_checks", cwd=tmp_path, env={"PYTHONPATH": path})
    assert "FAILED test_it.py::test_faulty" in result.stdout
    assert "1 failed, 1 passed" in result.stdout


def test_a_fault_in_a_child_process_fails_its_test():
    with pytest.raises(AssertionError, match="TypeError in the patch of"):
        run_code(FAULTY + "trace_with_a_fault()")
