import copy
import io
import pickle
import zipfile

import pytest
import torch
from torch import nn

import fastframes.torch as fft
import nets
from nets import calls
from support import ROOT


def pt2_bytes(program):
    torch.export.save(program, buffer := io.BytesIO())
    return buffer.getvalue()


def unzipped(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return b"".join(archive.read(name) for name in archive.namelist())


class Branching(nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, nets.inverse_root, torch.neg, (x,))


@pytest.mark.parametrize("with_hooks", [False, True])
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.holds_without_hooks
def test_redact_on_the_saved_bytes(with_hooks, strict):
    if with_hooks:
        fft.install()
    program = torch.export.export(Branching(), (torch.ones(2),), strict=strict)
    assert str(ROOT).encode() in unzipped(pt2_bytes(program))

    saved = unzipped(pt2_bytes(fft.redact(program, relative_to=ROOT)))
    assert str(ROOT).encode() not in saved
    assert torch.__path__[0].encode() not in saved
    assert b"tests/with_torch/test_redact.py" in saved
    assert b"return torch.cond(" in saved

    data = pt2_bytes(fft.redact(program, keep_source=False))
    assert b"with_torch/" not in unzipped(data)
    assert b"return torch.cond(" not in unzipped(data)
    frame = fft.stack_of(calls(torch.export.load(io.BytesIO(data)))[0])[-1]
    assert (frame.filename, frame.lineno) == (
        "test_redact.py",
        Branching.forward.__code__.co_firstlineno + 1,
    )


@pytest.mark.parametrize(
    "source", [pytest.param("fx", marks=pytest.mark.holds_without_hooks), "make_fx", "compile"]
)
def test_redact_a_package(source):
    fft.install()
    gm = fft.redact(nets.FRONT_ENDS[source](nets.Chain(), torch.ones(2)), keep_source=False)
    saved = unzipped(nets.package_bytes(gm))
    assert str(ROOT).encode() not in saved
    assert b"return second" not in saved
    assert b'File "nets.py"' in saved


@pytest.mark.parametrize(
    ("text", "root", "expected"),
    [
        (
            'File "/home/ada/a/m.py", line 1, in f\n    load("/home/ada/w")',
            "/",
            ("a/m.py", 'load("~/w")'),
        ),
        ('File "/home/ada/m.py", line 1, in f\n    x', "/srv", ("m.py", "x")),
        ('File "C:\\Users\\ada\\m.py", line 1, in f\n    x', "/", ("m.py", "x")),
        ('File "../ada/m.py", line 1, in f\n    x', "/", ("m.py", "x")),
        (
            'File "/home/ada/v/site-packages/lib/m.py", line 1, in f\n    x',
            "/srv",
            ("lib/m.py", "x"),
        ),
    ],
)
@pytest.mark.holds_without_hooks
def test_no_spelling_of_the_home_folder_is_left(monkeypatch, text, root, expected):
    monkeypatch.setenv("HOME", "/home/ada")
    gm = fft.symbolic_trace(nets.Chain())
    first, second, _ = calls(gm)
    first.meta["stack_trace"], second.meta["stack_trace"] = text, "see /home/ada/notes"
    fft.redact(gm, relative_to=root)
    assert (fft.stack_of(first)[0].filename, fft.stack_of(first)[0].line) == expected
    assert second.stack_trace == "see ~/notes"


@pytest.mark.parametrize("shared", [lambda gm: gm, copy.copy, copy.deepcopy])
@pytest.mark.holds_without_hooks
def test_a_module_that_was_copied(shared):
    gm = nets.dynamo_graph(nets.Chain(), torch.ones(2))
    other = copy.copy(gm)  # It takes the graph over.
    assert other.graph.owning_module is not gm
    assert str(ROOT).encode() in pickle.dumps(gm)
    assert str(ROOT).encode() not in pickle.dumps(fft.redact(shared(gm), keep_source=False))


@pytest.mark.holds_without_hooks
def test_frames_remarks_and_columns_stay():
    gm = fft.symbolic_trace(nets.Chain())
    first, second, third = calls(gm)
    in_torch = f'  File "{torch.nn.modules.linear.__file__}", line 9, in forward\n    secret()\n'
    second.meta["stack_trace"] += f"\n{in_torch}a remark"
    third.meta["stack_trace"] = in_torch
    before = [[(f.lineno, f.colno, f.end_colno) for f in fft.stack_of(n)] for n in calls(gm)]
    for _ in range(2):
        fft.redact(gm, keep_source=False)
        after = [[(f.lineno, f.colno, f.end_colno) for f in fft.stack_of(n)] for n in calls(gm)]
        assert after == before
        assert second.stack_trace.endswith(
            'linear.py>", line 9, in forward\n    <source unavailable>\na remark'
        )
        assert first.stack_trace.startswith('File "nets.py"')
        assert not [n for n in calls(gm) if "/" in n.stack_trace or "secret" in n.stack_trace]


@pytest.mark.holds_without_hooks
def test_two_files_of_one_name_stay_two_in_a_module():
    gm = fft.symbolic_trace(nets.Chain())
    for node, folder in zip(calls(gm), ("enc", "dec", "enc"), strict=True):
        node.meta["stack_trace"] = f'File "/srv/{folder}/model.py", line 1, in f\n    x'
    names = [origin.stack[-1].filename for origin in fft.origins(fft.redact(gm))]
    assert names == ["2~model.py", "1~model.py", "2~model.py"]


@pytest.mark.parametrize("strict", [False, True])
def test_asserts_that_are_made_anew_stay_redacted(hooks, strict):
    original = nets.export_checked(strict)
    redacted = fft.redact(copy.deepcopy(original), keep_source=False)
    decomposed, kept = redacted.run_decompositions(), original.run_decompositions()
    assert str(ROOT).encode() not in unzipped(pt2_bytes(decomposed))
    assert "torch._check(n % 2 == 0)" in nets.innermost(kept)
    lines = [[fft.stack_of(node)[-1].lineno for node in calls(each)] for each in (decomposed, kept)]
    assert lines[0] == lines[1]
