"""The layer, the step and the values that a note on a NaN starts with."""

import re

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import fastframes.torch as fft
from support import marks, notes


class Root(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 2)
        self.register_buffer("shift", torch.ones(()))

    def forward(self, x):
        return (self.linear(x) * 0 + self.shift).sqrt() + x  # the root


class Stacked(nn.Module):
    def __init__(self, call=lambda block, x: block(x)):
        super().__init__()
        self.blocks = nn.ModuleList(nn.ModuleDict({"root": Root()}) for _ in range(4))
        self.call = call

    def forward(self, x):
        for block in self.blocks:
            x = self.call(block["root"], x)
        return x


def compiled_whole():
    return (model := Stacked()), torch.compile(model, backend="aot_eager")


def compiled_without_aot():
    return (model := Stacked()), torch.compile(model, backend="eager")


def compiled_by_region():
    model = Stacked()
    for block in model.blocks:
        block["root"].compile(backend="aot_eager")
    return model, model


def checkpointed():
    model = Stacked(lambda block, x: checkpoint(block, x, use_reentrant=True))
    return model, model


def compiled_with_checkpoints():
    model = Stacked(lambda block, x: checkpoint(block, x, use_reentrant=False))
    return model, torch.compile(model, backend="aot_eager", fullgraph=True)


def compiled_functional_call():
    parameters = dict((model := Stacked()).named_parameters())

    def forward(x):
        return torch.func.functional_call(model, parameters, (x,))

    return model, torch.compile(forward, backend="aot_eager")


def by_a_method():
    """As Lightning's `training_step` does, it calls the layers of a model that is never called."""
    return (model := Stacked()), model.forward


def plain():
    return (model := Stacked()), model


def error_of(run):
    with pytest.raises(FloatingPointError) as caught, fft.find_nans() as recording:
        run(recording)
    return caught.value


def first_row(error):
    return notes(error).partition("\n")[0]


@pytest.mark.parametrize("shift", [-3.0, 0.0], ids=["forward", "backward"])
@pytest.mark.parametrize(
    "make",
    [
        *(plain, checkpointed, by_a_method, compiled_whole, compiled_without_aot),
        *(compiled_by_region, compiled_with_checkpoints, compiled_functional_call),
    ],
)
def test_the_layer_and_the_step(make, shift):
    model, forward = make()
    optimizer = torch.optim.SGD(model.parameters())

    def run(_):
        for step in range(4):
            model.blocks[2]["root"].shift.fill_(shift if step == 3 else 1)
            forward(torch.ones(2, requires_grad=True)).sum().backward()
            optimizer.step()

    error = error_of(run)
    assert set(marks(error)) == {"the root"}
    sentences = [note.partition("\n")[0] for note in error._origin_notes]
    assert all(each.endswith(", in layer blocks.2.root, in step 3.") for each in sentences), (
        sentences
    )
    if shift:
        assert "It gave float32, from finite inputs in [-3, -3]:" in notes(error)
    else:
        assert sentences[0].startswith("An infinity came first. It was made by aten.div")


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_models_of_one_class_are_numbered_in_the_order_of_their_calls(backend):
    teacher, student = Root(), Root()
    student.shift.fill_(-1)

    def loss(x):
        return (teacher(x) - student(x)).sum()

    run = torch.compile(loss, backend=backend) if backend else loss
    assert "in layer Root#2" in first_row(error_of(lambda _: run(torch.ones(2)).item()))


def with_accumulation(model, optimizers, recording, batch):
    model(torch.ones(2)).sum().backward()
    if batch % 4 == 3:
        optimizers[0].step()


def with_a_round(model, optimizers, recording, batch):
    model(torch.ones(2)).sum().backward()
    optimizers[batch % 2].step()


def with_passes_alone(model, optimizers, recording, batch):
    model(torch.ones(2)).sum().backward()


def with_calls_alone(model, optimizers, recording, batch):
    with torch.no_grad():
        model(torch.ones(2)).sum().item()


def with_own_steps(model, optimizers, recording, batch):
    with_a_round(model, optimizers, recording, 0)
    if batch % 3 == 2:
        recording.step()


@pytest.mark.parametrize(
    ("train", "optimizers", "batch", "step"),
    [
        (with_accumulation, 1, 2, 0),
        (with_accumulation, 1, 9, 2),
        (with_a_round, 2, 1, 0),
        (with_a_round, 2, 5, 2),
        (with_passes_alone, 0, 0, 0),
        (with_passes_alone, 0, 5, 5),
        (with_calls_alone, 0, 5, 5),
        (with_own_steps, 1, 7, 2),
    ],
)
def test_what_ends_a_step(train, optimizers, batch, step):
    model = Root()
    optimizers = [torch.optim.SGD(model.parameters()) for _ in range(optimizers)]

    def run(recording):
        for number in range(12):
            model.shift.fill_(-1 if number == batch else 1)
            train(model, optimizers, recording, number)

    assert first_row(error_of(run)).endswith(f", in layer Root, in step {step}.")


@pytest.mark.parametrize("escape", [torch.Tensor.item, torch.Tensor.backward])
@pytest.mark.parametrize("step", [0, 2])
def test_a_teachers_call_ends_no_step(step, escape):
    teacher, student = Root(), Root()

    def run(_):
        for number in range(4):
            student.shift.fill_(-1 if number == step else 1)
            with torch.no_grad():
                target = teacher(torch.ones(2))
            escape((student(torch.ones(2)) - target).sum())

    assert first_row(error_of(run)).endswith(f", in layer Root#2, in step {step}.")


def test_a_compiled_functions_first_pass_is_in_step_0():
    model = Root()
    model.shift.fill_(-1)
    loss = torch.compile(lambda x: model(x).sum(), backend="aot_eager")
    assert first_row(error_of(lambda _: loss(torch.ones(2)).backward())).endswith("in step 0.")


def test_a_nan_that_escapes_late_has_the_step_and_the_values_that_made_it():
    def run(recording):
        total = torch.zeros(())
        for step in range(6):
            total += torch.tensor(2.5 - step).sqrt()
            recording.step()
        total.item()

    error = error_of(run)
    assert first_row(error).endswith("in step 3.")
    assert "[-0.5, -0.5]" in notes(error)


def test_an_overflow_in_a_library_model_leads_and_takes_few_lines():
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 100, "n_embd": 32, "n_layer": 8, "n_head": 2}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
    optimizer, mlp = torch.optim.SGD(model.parameters(), 1e-3), model.transformer.h[5].mlp

    def run(_):
        for step in range(6):
            if step == 3:
                mlp.c_proj.weight.data.fill_(6e4)
                mlp.c_fc.bias.data.fill_(1.0)
            tokens = torch.randint(0, 100, (2, 8))
            with torch.autocast("cpu", torch.float16):
                loss = model(tokens, labels=tokens).loss  # the call
            loss.backward()
            optimizer.step()

    rows = notes(error := error_of(run)).splitlines()
    lead = r"An infinity came first. It was made by aten.addmm at pytorch_utils.py:\d+, "
    assert re.fullmatch(lead + r"in layer transformer.h.5.mlp.c_proj, in step 3.", rows[0])
    assert re.fullmatch(r"It gave float16, from finite inputs in .* \[60000, 60000\]:", rows[1])
    assert len(rows) <= 25
    assert notes(error).count("# the call") == 1
    assert "in layer transformer.h.6.ln_1, in step 3" in error._origin_notes[-1]
    assert len(error._origin_notes[0].places[0][1]) > 8  # A report gets the whole stack.


def test_layers_that_make_it_at_one_line_share_a_note():
    model = Stacked(lambda block, x: x + block(torch.ones(2)))
    for block in model.blocks[1:]:
        block["root"].shift.neg_()
    error = error_of(lambda _: model(torch.ones(2)).tolist())
    assert marks(error) == ["the root"]
    assert "in layer blocks.1.root and 2 more," in first_row(error)
