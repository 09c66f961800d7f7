"""Each function that a hook patches behaves as the original does."""

import contextlib
import copy
import functools
import importlib
import inspect
import operator
import pickle
import pydoc
import re
import weakref
from unittest import mock

import pytest
import torch
from torch._dynamo.utils import counters

import fastframes.torch as fft
from fastframes._core import Wrapper
from fastframes.torch._hooks import patching, registry
from fastframes.torch._hooks.registry import HOOKS
from support import run_code

PARTS = [part for hook in HOOKS.values() if not hook.core.is_too_new for part in hook.parts]
PATCHES = list(dict.fromkeys(p for part in PARTS if not part.is_too_new for p in part.patches))
for each in PATCHES:
    importlib.import_module(each.target.module)
NAMES = {name for patch in PATCHES for name in patching.names_of(patch.target)}
TARGETS = sorted(NAMES - {"torch._tensor:Tensor.data"})  # It is no function.


@contextlib.contextmanager
def every_hook():
    """With the patches of `profile` and `find_nans` too, though neither is at work."""
    blocks = (hook.name for hook in HOOKS.values() if hook.is_for_a_block)
    with fft.enabled(), fft.record(), registry.holding(registry.Claim(tuple(blocks))):
        yield


def owner_and_name(target):
    module, _, path = target.partition(":")
    *parents, name = path.split(".")
    return functools.reduce(getattr, parents, importlib.import_module(module)), name


def both_ways(look, target):
    plain = look(*owner_and_name(target))
    with every_hook():
        patched = getattr(*owner_and_name(target))
        assert type(getattr(patched, "__func__", patched)) is Wrapper
        return plain, look(*owner_and_name(target))


def outcome(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except Exception as error:
        return type(error), str(error)


def blank(cls):
    """An instance on which nothing was set up."""
    if issubclass(cls, torch.fx.Node):
        return torch.fx.Graph().placeholder("x")
    if issubclass(cls, torch._ops.OpOverloadPacket):
        return torch.ops.aten.sin
    if issubclass(cls, torch.cuda.CUDAGraph):  # Without CUDA, there can be no instance.
        return cls
    return cls("Blank", (), {}) if issubclass(cls, type) else cls.__new__(cls)


def introspect(owner, name):
    function = getattr(owner, name)
    if not inspect.isfunction(function) and not inspect.ismethod(function):
        # A native function has no source, and takes no weak reference.
        looks = [repr, inspect.getdoc, inspect.isroutine, operator.attrgetter("__name__")]
        return [re.sub(r"0x\w+", "", str(outcome(look, function))) for look in looks]
    looks = [repr, dir, inspect.getfile, inspect.getsource, inspect.getdoc, inspect.isfunction]
    seen = [outcome(look, function) for look in (*looks, inspect.signature, inspect.getmodule)]
    seen.append(pydoc.plaintext.docroutine(function, name))
    seen += [copy.deepcopy(function) is function, weakref.ref(function)() is function]
    if function.__module__.startswith("torch"):  # Or else it is patched for one importer alone.
        seen.append(outcome(pickle.dumps, function))
    if inspect.isclass(owner) and not isinstance(vars(owner)[name], staticmethod):
        instance = mock.sentinel.instance
        seen.append(weakref.WeakMethod(function.__get__(instance))().__self__ is instance)
    with mock.patch.object(owner, name, autospec=True) as spy:
        seen += [inspect.signature(spy), outcome(lambda: spy(*range(40)) is None)]
    assert getattr(owner, name) is function
    return seen


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.slow_but_for(30)
def test_introspection_copies_and_mocks(target):
    plain, ours = both_ways(introspect, target)
    assert ours == plain


def call_under_compile(owner, name):
    """With too many arguments, so that the error says how many arrived and nothing runs."""
    holder = blank(owner) if inspect.isclass(owner) else owner
    arguments = (None,) * 40

    def function(x):
        y = x + 1
        getattr(holder, name)(*arguments)
        return y

    torch.compiler.reset()
    counters.clear()
    result = outcome(torch.compile(function, backend="eager"), torch.ones(1))
    if not hasattr(getattr(owner, name), "__code__"):
        # A native function's messages name whichever class it was reached through.
        return result[0], [reason.partition("\n")[0] for reason in counters["graph_break"]]
    return re.sub(r"0x\w+", "", str((result, dict(counters["graph_break"]))))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.has_faults  # Some callbacks read an argument, and find None.
@pytest.mark.slow_but_for(30)
def test_a_call_inside_a_compiled_function(target):
    plain, ours = both_ways(call_under_compile, target)
    assert ours == plain


@pytest.mark.holds_without_hooks
def test_graphs_can_be_edited_inside_a_compiled_function():
    gm = torch.fx.symbolic_trace(lambda x: x.sin())

    def function(x):
        placeholder, sine, _ = gm.graph.nodes
        with gm.graph.inserting_after(placeholder):
            sine.replace_all_uses_with(gm.graph.call_function(torch.neg, (placeholder,)))
        gm.recompile()
        return gm(x + 1)

    with fft.enabled():
        assert torch.compile(function, backend="eager")(torch.ones(1)).item() == -2


@pytest.mark.parametrize("patch", PATCHES, ids=lambda patch: patch.target.name)
@pytest.mark.holds_without_hooks
def test_callbacks_take_the_arguments_however_they_are_passed(patch):
    first = {"instead": [], "before": [], "after": ["result"], "failed": ["error"]}
    if patch.before:
        del first["after"], first["failed"]
    for target in patching.names_of(patch.target):
        owner, name = owner_and_name(target)
        if not inspect.isfunction(getattr(owner, name)):
            continue  # A native one tells no signature. The injection test calls it for real.
        parameters = inspect.signature(getattr(owner, name)).parameters.values()
        positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        unnamed = sum(p.kind is p.POSITIONAL_ONLY or p.name == "self" for p in parameters)
        keywords = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
        for count in range(unnamed, len(positional) + 1):
            by_name = dict.fromkeys(positional[count:] + keywords)
            for role, leading in first.items():
                if inspect.isfunction(callback := getattr(patch, role)):  # Native ones take any.
                    inspect.signature(callback).bind(*leading, *positional[:count], **by_name)


@pytest.mark.parametrize("imported_under", [contextlib.nullcontext, fft.enabled, fft.record])
def test_a_name_that_was_imported_follows_the_patch(imported_under, monkeypatch):
    original = torch.export._trace._export
    with imported_under():
        monkeypatch.setitem(globals(), "export_by_another_name", torch.export._trace._export)
    assert globals()["export_by_another_name"] is original
    with fft.record() as recording:
        globals()["export_by_another_name"](torch.nn.ReLU(), (torch.ones(1),))
    assert "export ReLU" in {finding.graph for finding in recording._findings()}


@pytest.mark.parametrize("order", ["{imports}; {hooks}", "{hooks}; {imports}"])
@pytest.mark.slow_but_for(1)
def test_draft_export_is_recorded_whatever_the_order_of_imports(order):
    start = order.format(imports="import torch.export._draft_export", hooks="fft.install()")
    code = f"""
        import torch, fastframes.torch as fft
        {start}
        with fft.record() as recording:
            torch.export.draft_export(torch.nn.ReLU(), (torch.ones(1),))
        print({{f.graph for f in recording._findings() if f.kind == "node"}})
    """
    assert run_code(code) == "{'export ReLU'}\n"
