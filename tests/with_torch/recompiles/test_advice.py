"""Each "Next" of a summary, applied as it is printed, gives the same results in fewer compiles."""

import contextlib
import io
import re
import runpy
import textwrap

import pytest
import torch

import fastframes.torch as fft
from support import ROOT

NEXT = re.compile(r"Next: (?s:.*?)(Above|Change)\s+(\S+):(\d+)[^:]*:\n((?: {8}.*\n)+)")
START = "import torch\ntorch.manual_seed(0)\n"
CURABLE = {
    "a size that is tested later": """
        @torch.compile(backend="eager")
        def route(x):
            return x.view(8, 16) * 0.5 if x.shape[0] > 6 else x + 1

        for rows in 4, 5, 8:
            print(route(torch.randn(rows, 16)))
    """,
    "two tensors, from a function": """
        add = torch.compile(lambda *args: args[0] + args[1], backend="aot_eager")

        @torch.no_grad()
        def main():
            for size in 4, 5, 9:
                print(add(torch.randn(size + 7, size), torch.randn(size)))

        if __name__ == "__main__":
            main()
    """,
    "an int": """
        first = torch.compile(lambda x, count: x[:count], backend="eager")
        print([first(torch.randn(9), count) for count in (3, 4, 5)])
    """,
    "a float": """
        scale = torch.compile(lambda x, rate: x * rate, backend="eager")
        for step in range(1, 4):
            print(scale(torch.randn(2), 0.1 * step).tolist())
    """,
    "a program that has a setting of its own": """
        def main():
            torch.compiler.config.dynamic_sources = "L['count']"
            scale = torch.compile(lambda x, count: x * count, backend="eager")
            print([scale(torch.ones(count + 3), count) for count in (2, 3, 4)])

        main()
    """,
    "two functions with one name for what changes": """
        first = torch.compile(lambda x: x.sin(), backend="eager")
        second = torch.compile(lambda x: x.cos(), backend="eager")
        print([second(first(torch.ones(size))) for size in (2, 3, 4)])
    """,
    "generate": """
        from transformers import GPT2Config, GPT2LMHeadModel

        model = GPT2LMHeadModel(GPT2Config(vocab_size=50, n_embd=8, n_layer=3, n_head=2)).eval()
        model.forward = torch.compile(model.forward, backend="eager")
        for length in 4, 7:
            tokens = torch.randint(50, (1, length))
            options = {"attention_mask": torch.ones_like(tokens), "pad_token_id": 0}
            print(model.generate(tokens, max_new_tokens=4, do_sample=False, **options))
    """,
}


def run(path):
    """What a script prints, how often it compiles, and the summary."""
    torch.compiler.reset()
    with (
        torch.compiler.config.patch(dynamic_sources=""),
        torch._dynamo.config.patch(capture_dynamic_output_shape_ops=False),
        contextlib.redirect_stdout(io.StringIO()) as printed,
        fft.record() as recording,
    ):
        runpy.run_path(str(path), run_name="__main__")
    recording.print_summary(summary := io.StringIO())
    return printed.getvalue(), len(recording.compiles), summary.getvalue()


def check_that_it_helps(path):
    printed, compiles, summary = run(path)
    ((verb, name, line, code),) = NEXT.findall(summary)
    assert name == path.name
    rows, index = path.read_text().splitlines(keepends=True), int(line) - 1
    indent = re.match(" *", rows[index])[0]
    rows[index : index + (verb == "Change")] = [textwrap.indent(textwrap.dedent(code), indent)]
    (mended := path.with_stem("mended")).write_text("".join(rows))
    again, fewer, summary = run(mended)
    assert (again, "Next:" in summary) == (printed, False)
    assert fewer < compiles


@pytest.mark.parametrize("name", CURABLE)
def test_it_helps(name, tmp_path):
    (script := tmp_path / "train.py").write_text(START + textwrap.dedent(CURABLE[name]))
    check_that_it_helps(script)


@pytest.mark.parametrize("name", ["slow_compile.py", "finetune.py"])
@pytest.mark.slow_but_for(1)
def test_it_helps_in_the_examples(name, tmp_path):
    (script := tmp_path / name).write_text((ROOT / "examples" / name).read_text())
    check_that_it_helps(script)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ("x.sin()", "(ones(4), 0), (ones(1), 0)"),
        ("x.sin()", "(ones(1), 0), (ones(4), 0)"),
        ("x * sum(range(len(x)))", "(ones(4), 0), (ones(5), 0)"),
        ("x + 1 if len(x) > 6 else x - 1", "(ones(4), 0), (ones(8), 0)"),
        ("x + 1 if n else x", "(ones(4), True), (ones(5), False)"),
        ("x.sin()", "(ones(4), 0), (ones(5).double(), 0)"),
        ("x * n if n > 1 else x", "(ones(4), 1.5), (ones(4), 2.5)"),
        ("torch.dropout(x, n, True)", "(ones(4), 0.1), (ones(4), 0.2)"),
    ],
)
def test_there_is_none_that_might_not_help(function, arguments, tmp_path):
    (script := tmp_path / "train.py").write_text(
        f"{START}from torch import ones\n"
        f"f = torch.compile(lambda x, n: {function}, backend='eager')\n"
        f"for x, n in {arguments}:\n    f(x, n)\n"
    )
    _, compiles, summary = run(script)
    assert (compiles, "1 recompile" in summary, "Next:" in summary) == (2, True, False)


@pytest.mark.parametrize(
    ("imports", "body", "rates"),
    [
        ("torch", "y = x * rate; torch._dynamo.graph_break(); return y.sum() * rate", ""),
        ("torch", "return x * rate, {'logged': rate}", ""),
        ("torch", "return x * rate if isinstance(rate, float) else x", ""),
        ("torch", "return x * rate if x.dim() else x", ", None"),
        ("torch as th", "return x * rate", ""),
    ],
    ids=["after a break", "returned", "its type is tested", "also no float", "no import"],
)
def test_a_float_stays_one_if_a_tensor_might_not_do(imports, body, rates, tmp_path):
    name = imports.split()[-1]
    (script := tmp_path / "train.py").write_text(
        f"import {imports}\n"
        f"@{name}.compile(backend='eager')\n"
        f"def f(x, rate):\n    {body}\n"
        f"for rate in 0.1, 0.2{rates}:\n    f({name}.ones([2] if rate else []), rate)\n"
    )
    summary = run(script)[2]
    assert ("recompile" in summary, "Next:" in summary) == (True, False)


def test_no_size_is_made_dynamic_in_another_function_that_has_only_had_it_fixed(tmp_path):
    (script := tmp_path / "train.py").write_text(
        f"{START}f = torch.compile(lambda x: x.sin(), backend='eager')\n"
        "g = torch.compile(lambda x: (x.cos(), f'{len(x):4d}'), backend='eager')\n"
        "f(torch.ones(2)), f(torch.ones(3)), g(torch.ones(5))\n"
    )
    summary = run(script)[2]
    assert ("1 recompile" in summary, "Next:" in summary) == (True, False)
