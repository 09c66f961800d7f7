import pytest
import torch

import architectures
import fastframes.torch as fft
import nets


@pytest.mark.parametrize("name", architectures.CONFIGS)
def test_every_node_ends_at_the_line_that_made_it(name, hooks):
    program, pairs = architectures.export_with_walk(name)
    assert len(pairs) > 20
    assert [pair for pair in pairs if pair[0] != pair[1]] == []
    assert fft.nodes_without_stack(program) == []


@pytest.mark.parametrize("strict", [False, True])
def test_no_node_is_left_out_with_dynamic_shapes(strict, hooks):
    model, _ = architectures.build("llama")
    inputs = {"input_ids": torch.ones(2, 6, dtype=torch.long)}
    shapes = {"input_ids": [torch.export.Dim.AUTO] * 2}
    program = torch.export.export(model, (), inputs, dynamic_shapes=shapes, strict=strict)
    assert fft.nodes_without_stack(program) == []


@pytest.mark.holds_without_hooks
def test_the_walk_finds_plain_torch_wrong():
    _, pairs = architectures.export_with_walk("llama")
    assert any(walked != recorded for walked, recorded in pairs)


def test_compile_and_strict_export_name_the_lines_that_export_does(hooks):
    def places(obj):
        nodes = (node for node in nets.calls(obj) if "linear" in str(node.target))
        return [(f.filename, f.lineno) for node in nodes for f in fft.stack_of(node)[-1:]]

    model, inputs = architectures.build("llama")
    expected = places(torch.export.export(model, (), inputs))
    assert len(expected) == 14
    assert places(torch.export.export(model, (), inputs, strict=True)) == expected
    compiled = nets.dynamo_graph(model, inputs["input_ids"], fullgraph=True)
    assert places(compiled) == expected
    assert nets.has_columns(compiled)
