"""The quick part of the audit in `benchmarks/audit`: one seed through every stage."""

import pytest
import torch

import fastframes.torch as fft
from audit.judge import judge
from audit.programs import generate
from audit.readers import FASTFRAMES, PLAIN_TORCH
from audit.run import AUDITS, audit
from audit.stages import export


def marks_of(stage):
    is_plain, has_kernels = stage == "FX", "kernels" in stage
    return [pytest.mark.holds_without_hooks] * is_plain + [pytest.mark.on_triton] * has_kernels


@pytest.mark.skipif(torch.__version__ < "2.13", reason="older releases cannot trace every lane")
@pytest.mark.parametrize("stage", [pytest.param(s, marks=marks_of(s)) for s in AUDITS])
@pytest.mark.slow_but_for(12)
def test_no_line_is_wrong(stage, tmp_path, hooks):
    limit = 1 if "kernels" in stage else None  # The C++ compiler takes its time.
    verdicts = audit(stage, [list(AUDITS).index(stage)], tmp_path, limit)
    assert flaws(verdicts) == []
    outcomes = [verdict.outcome for verdict in verdicts if verdict.kind == "node"]
    assert (
        outcomes.count("right")
        >= 0.98 * len(outcomes)
        > (0 if limit else 20 if "NaN" in stage else 5 if "cuts" in stage else 40)
    )
    guards = {verdict.outcome for verdict in verdicts if verdict.kind == "guard"}
    if "export" in stage or stage.startswith(("Dynamo", "AOTAutograd", "PT2E")):
        assert guards == {"none" if "loaded" in stage else "right"}  # A file stores none.


def flaws(verdicts):
    return [v.about for v in verdicts if v.outcome in ("wrong", "caller") or not v.is_whole]


@pytest.fixture
def exported(tmp_path, hooks):
    program = next(generate(0, tmp_path, able=()))
    result = export(program.model(), program.inputs())
    assert flaws(judge(program, [result], FASTFRAMES)) == []
    return program, result, [node for node in result.graph.nodes if node.op == "call_function"]


def test_the_audit_notices_lines_that_are_one_node_late(exported):
    program, result, nodes = exported
    for node, text in zip(nodes[1:], [node.stack_trace for node in nodes], strict=False):
        node.meta["stack_trace"] = text
    outcomes = [verdict.outcome for verdict in judge(program, [result], FASTFRAMES)]
    assert outcomes.count("wrong") > len(outcomes) / 2


@pytest.mark.parametrize("kept", [slice(1, None), slice(None, -1)], ids=["no caller", "no callee"])
def test_the_audit_notices_a_missing_frame(exported, kept):
    program, result, nodes = exported
    deep = [node for node in nodes if len(fft.stack_of(node)) > 1]
    for node in deep:
        node.meta["stack_trace"] = str(fft.stack_of(node)[kept])
    assert len(flaws(judge(program, [result], FASTFRAMES))) == len(deep) > 0


@pytest.mark.holds_without_hooks
@pytest.mark.skipif(torch.__version__ < "2.13", reason="older releases cannot trace every lane")
def test_plain_torch_gets_credit_for_the_lines_in_its_guard_logs(tmp_path):
    verdicts = audit("strict export", [0], tmp_path, reader=PLAIN_TORCH)
    assert {verdict.outcome for verdict in verdicts if verdict.kind == "guard"} == {"right"}
