"""What anomaly mode keeps for each function, with the `autograd` hook."""

import copy
import gc
import json
import pickle
import sys
import warnings
import weakref

import pytest
import torch

import fastframes.torch as fft
from support import lines

pytestmark = pytest.mark.usefixtures("hooks")


def anomaly_mode():
    return torch.autograd.set_detect_anomaly(True, check_nan=False)


def leaf():
    return torch.ones(3, requires_grad=True)


def with_and_without(make):
    results = []
    for switch in (fft.install, fft.uninstall):
        switch()
        results.append(make())
    return results


USES = {
    "list": list,
    "len": len,
    "truth": bool,
    "repr": repr,
    "join": "".join,
    "json": json.dumps,
    "index": lambda texts: texts[-1],
    "slice": lambda texts: texts[2:],
    "reversed": lambda texts: list(reversed(texts)),
    "add": lambda texts: texts + ["a"],  # noqa: RUF005
    "add_to": lambda texts: ["a"] + texts,  # noqa: RUF005
    "append": lambda texts: (texts.append("a"), texts),
    "copy": lambda texts: (texts.copy(), copy.copy(texts), copy.deepcopy(texts)),
    "pickle": lambda texts: (pickle.loads(data := pickle.dumps(texts)), b"Traceback" in data),
    "equal": lambda texts: (texts == [], [] == texts),  # noqa: SIM300
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_the_traceback_reads_as_torchs_does(use):
    with anomaly_mode():
        ours, torchs = with_and_without(lambda: leaf().sin().grad_fn.metadata["traceback_"])
    assert isinstance(ours, list)
    assert list.__len__(ours) == 0
    assert use(ours) == use(torchs)


@pytest.mark.holds_without_hooks
def test_torchs_warning_is_the_same():
    def warning():
        with warnings.catch_warnings(record=True) as caught, anomaly_mode():
            warnings.simplefilter("always")
            loss = leaf().exp().add_(1).sum()
            with pytest.raises(RuntimeError):
                loss.backward()
        return [str(each.message) for each in caught]

    ours, torchs = with_and_without(warning)
    assert ours == torchs
    assert "loss = leaf().exp()" in ours[0]


@pytest.mark.parametrize("is_on", [False, True])
def test_a_step_runs_no_python_code_of_ours_or_for_a_traceback(is_on):
    x, ran = leaf(), set()
    with torch.autograd.set_detect_anomaly(is_on, check_nan=False):
        for watch in (None, lambda frame, *_: ran.add(frame.f_code.co_filename)):
            sys.setprofile(watch)
            x.sin().sum().backward()
            sys.setprofile(None)
    assert [name for name in ran if "fastframes" in name or "traceback" in name] == []
    assert not torch.is_anomaly_enabled()
    with anomaly_mode():
        assert type(x.sin().grad_fn.metadata["traceback_"]) is not list


def test_a_traceback_keeps_no_code_alive():
    namespace = {}
    exec(compile("def f(x): return x.sin()", "generated.py", "exec"), namespace)
    code = weakref.ref(namespace["f"].__code__)
    with anomaly_mode():
        result = namespace.pop("f")(leaf())
    gc.collect()
    assert code() is None
    assert fft.stack_of(result.grad_fn)[-1].name == "f"
    assert fft.stack_of(result.grad_fn)[-1].colno is not None or sys.version_info < (3, 11)


@pytest.mark.holds_without_hooks
def test_stack_of_a_grad_fn_has_the_users_frames():
    def layer(x):
        return torch.nn.functional.relu(x)

    with anomaly_mode():
        result = layer(leaf())
    assert lines(fft.stack_of(result.grad_fn))[-2:] == [
        "result = layer(leaf())",
        "return torch.nn.functional.relu(x)",
    ]
    assert fft.stacks_of(result.grad_fn) == [fft.stack_of(result.grad_fn)]
    assert not fft.stack_of(layer(leaf()).grad_fn)
    with pytest.raises(TypeError, match="or a grad_fn, not NoneType"):
        fft.stack_of(leaf().grad_fn)


def broken_up(x):
    x = x.sin()
    torch._dynamo.graph_break()
    x = x.tan()
    torch._dynamo.graph_break()
    return x.cos()


@pytest.mark.parametrize(
    ("backend", "inner"), [("eager", ["return x.cos()"]), ("aot_eager", [])], ids=["eager", "aot"]
)
def test_dynamos_own_code_gives_no_frame(backend, inner):
    with anomaly_mode():
        result = torch.compile(broken_up, backend=backend)(leaf())
    call = "result = torch.compile(broken_up, backend=backend)(leaf())"
    assert lines(fft.stack_of(result.grad_fn))[-1 - len(inner) :] == [call, *inner]
