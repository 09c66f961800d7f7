import gc
import io
import json
import threading
import weakref

import pytest
import torch

import fastframes.torch as fft
import nets


def ends(origins):
    return {(origin.kind, origin.stack[-1].line) for origin in origins}


def line_number(line):
    with open(nets.__file__) as file:
        return [text.strip() for text in file].index(line) + 1


def test_an_export_is_recorded_once_and_as_the_user_gets_it():
    for strict in (False, True):
        with fft.record() as recording:
            program = nets.export_checked(strict)
        nodes = [origin for origin in recording.origins if origin.kind == "node"]
        assert nodes == [origin for origin in fft.origins(program) if origin.kind == "node"]
        assert {("symbol", "n = count.item()"), ("assert", "torch._check(n % 2 == 0)")} <= ends(
            recording
        )
        assert "pad.reshape" in fft.explain(recording, "u0")
    assert set(fft.status().values()) == {"not installed"}


def test_what_came_from_this_line():
    with fft.record() as recording:
        torch.compile(nets.Helped(), backend="aot_eager")(torch.ones(2))
    own = recording.at("nets.py", line_number("return x.rsqrt()"))
    assert [origin.kind for origin in own].count("node") == 1
    guards = recording.at("nets.py", line_number("return self.proj(y)"))
    assert any("TENSOR_MATCH" in guard.name and "weight" in guard.name for guard in guards)
    caller = line_number("y = inverse_root(x)")
    assert not set(own) & set(recording.at(nets.__file__, caller))
    assert set(own) <= set(recording.at(nets.__file__, caller, callees=True))
    assert set(own) <= set(recording.at("tests/nets.py"))
    assert recording.at("ets.py") == []
    with pytest.raises(TypeError, match="str"):
        recording.at("nets.py", "3")


def test_graph_breaks_and_recompiles():
    def helper(x):
        print(end="")
        return x

    def function(x, double):
        if double:
            x = x * 2
        y = x.nonzero()
        return helper(y)

    compiled = torch.compile(function, backend="eager", dynamic=False)
    with (
        torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True),
        fft.record() as recording,
    ):
        compiled(torch.ones(2), True)
        symbols = [origin.name for origin in recording if origin.kind == "symbol"]
        compiled(torch.ones(2), False)
    assert symbols == ["u0"]  # Not once more for the attempt that met the break.
    assert [origin.stack[-1].line for origin in recording.graph_breaks] == ['print(end="")']
    assert [origin.stack[-1].line for origin in recording.recompiles] == ["if double:"]


def test_a_break_in_a_loop_and_a_recompile_for_a_size():
    def looping(x):
        for _ in range(2):
            torch._dynamo.graph_break()
        return x + 1

    with fft.record() as recording:
        torch.compile(looping, backend="eager")(torch.ones(2))
        for size in (2, 3):
            torch.compile(nets.Chain(), backend="eager")(torch.ones(size))
    assert ends(recording.graph_breaks) == {("graph_break", "torch._dynamo.graph_break()")}
    assert ends(recording.recompiles) == {("recompile", "first = x + 1")}


def test_it_keeps_no_model_or_tensor_alive():
    model, x = nets.Helped(), torch.ones(2)
    alive = [weakref.ref(each) for each in (model, model.proj.weight, x)]
    with fft.record() as recording:
        torch.compile(model, backend="eager")(x)
        torch.fx.symbolic_trace(model)
        del model, x
        torch.compiler.reset()
        gc.collect()
        assert [reference() for reference in alive] == [None] * 3
    assert ("node", "return x.rsqrt()") in ends(recording)


def test_recordings_nest_and_see_other_threads():
    with fft.record() as outer:
        thread = threading.Thread(target=torch.fx.symbolic_trace, args=(nets.Chain(),))
        thread.start()
        thread.join()
        with fft.record() as inner:
            torch.fx.symbolic_trace(nets.inverse_root)
    torch.fx.symbolic_trace(nets.Helped())
    assert [origin.name for origin in outer] == ["add", "add_1", "add_2", "rsqrt"]
    assert [origin.name for origin in inner] == ["rsqrt"]


@pytest.mark.parametrize(
    "trace", [torch.fx.symbolic_trace, lambda f: torch.compile(f, fullgraph=True)(torch.ones(2))]
)
def test_a_trace_that_fails_leaves_what_it_had_made(trace):
    def function(x):
        y = x.sin()
        return y if y.sum() > 0 else x

    with pytest.raises(Exception, match=r"control flow|branching"), fft.record() as recording:
        trace(function)
    assert ("node", "y = x.sin()") in ends(recording)


def test_the_three_outputs_and_the_notebook(tmp_path):
    with fft.record() as recording:
        nets.export_guarded()
    recording.print_summary(terminal := io.StringIO())
    row = next(row for row in terminal.getvalue().split("\n") if "specialization " in row)
    assert f"nets.py:{line_number('return self.proj(z)')}" in row
    recording.save_json(tmp_path / "r.json")
    assert nets.__file__ in json.loads((tmp_path / "r.json").read_text())["sources"]
    recording.save_html(tmp_path / "r.html", redact=True)
    page = (tmp_path / "r.html").read_text()
    assert "nets.py" in page
    assert nets.__file__ not in page
    assert "self.proj(z)" not in page
    assert recording._repr_html_().startswith("<iframe")
    assert recording._repr_html_().count("<") == 2
