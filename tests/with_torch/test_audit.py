"""The quick part of the audit in `benchmarks/audit`: one seed through every stage."""

import pytest
import torch

import fastframes.torch as fft
from audit.judge import judge
from audit.programs import generate
from audit.run import AUDITS, audit
from audit.stages import export


@pytest.mark.skipif(torch.__version__ < "2.13", reason="older releases cannot trace every lane")
@pytest.mark.parametrize("stage", AUDITS)
def test_no_line_is_wrong(stage, tmp_path):
    fft.install()
    limit = 1 if "kernels" in stage else None  # The C++ compiler takes its time.
    verdicts = audit(stage, [list(AUDITS).index(stage)], tmp_path, limit)
    assert [verdict.about for verdict in verdicts if verdict.outcome == "wrong"] == []
    outcomes = [verdict.outcome for verdict in verdicts if verdict.kind == "node"]
    assert outcomes.count("right") >= 0.98 * len(outcomes) > (0 if limit else 40)


def test_the_audit_notices_lines_that_are_one_node_late(tmp_path):
    fft.install()
    program = next(generate(0, tmp_path, able=()))
    exported = export(program.model(), program.inputs())
    nodes = [node for node in exported.graph.nodes if node.op == "call_function"]
    for node, text in zip(nodes[1:], [node.stack_trace for node in nodes], strict=False):
        node.meta["stack_trace"] = text
    outcomes = [verdict.outcome for verdict in judge(program, [exported])]
    assert outcomes.count("wrong") > len(outcomes) / 2
