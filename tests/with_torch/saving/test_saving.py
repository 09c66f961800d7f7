import io
import operator
import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import fastframes.torch as fft
import nets
from nets import CHAIN, calls, innermost
from support import FIXTURES, hide, run_code

pytestmark = pytest.mark.usefixtures("hooks")
KEY = "_graphmodule_graph_node_meta_stack_trace"


def torch_save(module):
    torch.save(module, buffer := io.BytesIO())
    return buffer.getvalue()


FORMATS = {
    "pickle": (pickle.dumps, pickle.loads),
    "torch.save": (torch_save, lambda data: torch.load(io.BytesIO(data), weights_only=False)),
    "package": (nets.package_bytes, nets.unpackage),
}


@pytest.fixture(params=FORMATS)
def round_trip(request):
    save, load = FORMATS[request.param]
    return lambda module: load(save(module))


@pytest.mark.parametrize("source", ["fx", "make_fx", "compile"])
def test_each_node_keeps_its_stack_twice_over(source, round_trip):
    gm = nets.FRONT_ENDS[source](nets.Chain(), torch.ones(2))
    loaded = round_trip(round_trip(gm))
    assert innermost(loaded) == CHAIN
    assert [n.stack_trace for n in loaded.graph.nodes] == [n.stack_trace for n in gm.graph.nodes]
    assert not hasattr(loaded, KEY)


def edited_chain(recompile=True):
    gm = fft.symbolic_trace(nets.Chain())
    dropped = calls(gm)[0]
    dropped.replace_all_uses_with(dropped.args[0])
    gm.graph.erase_node(dropped)
    if recompile:
        gm.recompile()
    return gm


def test_an_edited_graph(round_trip):
    assert innermost(round_trip(edited_chain())) == CHAIN[1:]


def test_an_edit_that_was_not_recompiled():
    # Torch pickles the old code, erased node and all, but packages the new.
    assert innermost(pickle.loads(pickle.dumps(edited_chain(False)))) == [None, *CHAIN[1:]]
    assert innermost(nets.unpackage(nets.package_bytes(edited_chain(False)))) == CHAIN[1:]
    data = pickle.dumps(edited_chain(False))
    fft.uninstall()
    assert innermost(pickle.loads(data)) == [None] * 3


def test_a_signature_with_stars(round_trip):
    class Starred(nn.Linear):
        def forward(self, x, *args, **kwargs):
            y = x @ self.weight
            return y.sin(), self.bias

    gm = fft.symbolic_trace(Starred(2, 2))
    calls(gm)[0].name = "product"  # It comes back as `matmul`.
    gm.recompile()
    assert innermost(round_trip(gm)) == ["y = x @ self.weight", "return y.sin(), self.bias"]


def test_nested_graph_modules(round_trip):
    from torch.fx.passes.split_module import split_module

    gm = fft.symbolic_trace(nets.Chain())
    loaded = round_trip(split_module(gm, gm, lambda node: int(node.name != "add")))
    assert (innermost(loaded.submod_0), innermost(loaded.submod_1)) == (CHAIN[:1], CHAIN[1:])
    assert nets.stacks(loaded) == [tuple(CHAIN[:1]), tuple(CHAIN[1:])]


def test_a_users_own_text_comes_back_as_it_was(round_trip):
    gm = edited_chain()
    texts = ["input", '  é\r\n"quoted"\0 ', "", "output"]
    for node, text in zip(gm.graph.nodes, texts, strict=True):
        node.meta["stack_trace"] = text
    assert [node.stack_trace for node in round_trip(gm).graph.nodes] == texts


@pytest.mark.holds_without_hooks
def test_saving_runs_nothing_and_changes_nothing():
    graph = torch.fx.Graph()
    noise = graph.call_function(torch.randn, (2,))
    noise.meta["stack_trace"] = "noise"
    graph.output(noise)
    gm = torch.fx.GraphModule(nn.Module(), graph)
    state, attributes = torch.get_rng_state(), set(vars(gm))
    pickle.dumps(gm)
    assert torch.equal(state, torch.get_rng_state())
    assert set(vars(gm)) == attributes


class Parts(nn.Module):
    def __init__(self):
        super().__init__()
        self.add = nn.ReLU()  # Its nodes compete for names with those of the operator.
        self.weight = nn.Parameter(torch.ones(2, 2))
        self.register_buffer("shift", torch.ones(2, 2))


STEPS = {
    "add": lambda g, a, b, tag: g.call_function(operator.add, (a, tag)),
    "radd": lambda g, a, b, tag: g.call_function(operator.add, (tag, a)),
    "less": lambda g, a, b, tag: g.call_function(operator.lt, (tag, a)),
    "greater": lambda g, a, b, tag: g.call_function(operator.gt, (a, tag)),
    "iadd": lambda g, a, b, tag: g.call_function(operator.iadd, (a, tag)),
    "torch": lambda g, a, b, tag: g.call_function(torch.add, (a, b), {"alpha": tag}),
    "aten": lambda g, a, b, tag: g.call_function(torch.ops.aten.add.Tensor, (a, tag)),
    "method": lambda g, a, b, tag: g.call_method("add", (a, tag)),
    "module": lambda g, a, b, tag: g.call_module("add", (a, tag)),
}
ATTRIBUTES = {
    "T": lambda g, a: g.call_function(getattr, (a, "T")),
    "weight": lambda g, a: g.get_attr("weight"),
    "shift": lambda g, a: g.get_attr("shift"),
}
steps = st.tuples(
    st.sampled_from(sorted(STEPS)),
    st.sampled_from([None, None, *ATTRIBUTES]),
    st.integers(0, 99),
    st.sampled_from(["keep", "keep", "keep", "erase", "rename", "no stack"]),
)


def random_module(recipe):
    """Every operation carries a number of its own, as an argument and as its stack."""
    graph = torch.fx.Graph()
    values = [graph.placeholder("x")]
    for tag, (step, attribute, pick, edit) in enumerate(recipe, start=100):
        a, b = values[pick % len(values)], values[-1]
        if attribute:
            b = ATTRIBUTES[attribute](graph, b)
            b.meta["stack_trace"] = f"T of {tag}" if attribute == "T" else attribute
        node = STEPS[step](graph, a, b, tag)
        node.meta["stack_trace"] = None if edit == "no stack" else str(tag)
        if edit == "rename":
            node.name = graph._graph_namespace.create_name("add", None)
        if edit == "erase":
            graph.erase_node(node)
        else:
            values.append(node)
    graph.output(values)
    return torch.fx.GraphModule(Parts(), graph)


def tag_of(node):
    """What a node's stack should be, told from the node alone."""
    if node.op == "get_attr":
        return node.target
    if node.target is getattr:
        return f"T of {tag_of(next(iter(node.users)))}"
    return next((str(a) for a in (*node.args, *node.kwargs.values()) if isinstance(a, int)), None)


@settings(max_examples=150)
@given(st.lists(steps, max_size=12), st.sampled_from(sorted(FORMATS)))
@pytest.mark.slow
def test_random_graphs_and_edits(recipe, name):
    save, load = FORMATS[name]
    gm = random_module(recipe)
    saved = {node.stack_trace for node in gm.graph.nodes}
    data = save(gm)
    for node in load(save(load(data))).graph.nodes:
        assert node.stack_trace == (tag_of(node) if tag_of(node) in saved else None)

    fft.uninstall()
    try:
        for node in load(data).graph.nodes:
            assert node.stack_trace in (None, tag_of(node))
    finally:
        fft.install()


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.holds_without_hooks
def test_it_loads_and_runs_without_fastframes(name, tmp_path):
    (tmp_path / "saved").write_bytes(FORMATS[name][0](edited_chain()))
    load = {
        "pickle": "pickle.load(open('saved', 'rb'))",
        "torch.save": "torch.load('saved', weights_only=False)",
        "package": "torch.package.PackageImporter('saved').load_pickle('model', 'model.pkl')",
    }[name]
    code = f"""
        import inspect, pickle, torch, torch.package
        gm = {load}
        print(gm(1))
        if {KEY!r} in inspect.getsource(torch.fx.graph_module):
            for text in filter(None, [node.stack_trace for node in gm.graph.nodes]):
                print(text.split("    ")[-1])
    """
    result, *sources = run_code(code, hide("fastframes"), cwd=tmp_path).splitlines()
    assert result == "6"
    assert sources in ([], CHAIN[1:])


@pytest.mark.holds_without_hooks
def test_files_from_plain_torch_load_as_before():
    gm = fft.symbolic_trace(nets.Chain())
    fft.uninstall()
    files = [(load, save(gm)) for save, load in FORMATS.values()]
    before = [innermost(load(data)) for load, data in files]
    fft.install()
    assert [innermost(load(data)) for load, data in files] == before


@pytest.mark.parametrize(
    ("stored", "problem"),
    [
        ("junk", "damaged"),
        ({"add": 3}, "partly damaged"),
        ({"<fastframes>": None}, "damaged"),
        ({"<fastframes>": {"version": 1, "stacks": []}}, "damaged"),
        ({"add": "text", "<fastframes>": {"version": 2}}, "newer fastframes"),
    ],
)
def test_damaged_or_newer_data_warns_and_the_model_loads(stored, problem):
    load, (state, imports) = fft.symbolic_trace(nets.Chain()).__reduce__()
    with pytest.warns(RuntimeWarning, match=problem):
        gm = load({**state, KEY: stored}, imports)
    assert (gm(0), innermost(gm)) == (6, [None] * 3)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.holds_without_hooks
def test_the_released_files_open(name):
    gm = FORMATS[name][1]((FIXTURES / f"edited_chain.{name.replace('.', '_')}").read_bytes())
    assert (gm(0), innermost(gm)) == (5, CHAIN[1:])


def test_to_folder_keeps_the_lines_as_comments(tmp_path):
    gm = fft.symbolic_trace(nets.Chain())
    calls(gm)[1].meta["stack_trace"] = None
    calls(gm)[2].meta["stack_trace"] += "\rraise SystemExit\0\udcff"
    gm.to_folder(tmp_path / "saved")
    text = (tmp_path / "saved/module.py").read_text()
    order = [nets.__file__, CHAIN[0], "add = ", "# no stack", "add_1 = ", CHAIN[2], "add_2 = "]
    assert sorted(order, key=text.index) == order
    assert run_code("from saved import FxModule; print(FxModule()(1))", cwd=tmp_path) == "7\n"


class WithMoreState(torch.fx.GraphModule):
    def __reduce__(self):
        return *super().__reduce__(), {"tag": 1}


def test_a_subclass_that_adds_to_what_is_pickled(hooks):
    traced = fft.symbolic_trace(lambda x: x.sin())
    loaded = pickle.loads(pickle.dumps(WithMoreState(traced, traced.graph)))
    assert (loaded.tag, fft.nodes_without_stack(loaded)) == (1, [])
