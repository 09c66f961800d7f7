"""Lines of code that Inductor takes from its cache, in a new process."""

import json
import shutil

import pytest
import torch

from support import python

pytestmark = pytest.mark.skipif(torch.__version__ < "2.13", reason="the hook needs this release")

SCRIPT = """
import io, json, torch, fastframes.torch as fft
from torch._dynamo.utils import counters


def model(x, index):
    wave = x.sin()
    picked = wave[index]
    return picked.sum()

def run():
    compiled = torch.compile(model, dynamic=True)
    x = torch.ones(7, requires_grad=True)
    compiled(x, torch.zeros(5, dtype=torch.long)).backward()
    try:
        compiled(x, torch.full((5,), 9))
    except RuntimeError as error:
        return error

def places(stacks):
    return [f"{frame.lineno}: {frame.line}" for stack in stacks for frame in stack[-1:]]

with fft.enabled(), fft.record() as recording:
    error = run()
recording.print_summary(summary := io.StringIO())
print(json.dumps({
    "kernels": [[name, places(stacks)] for name, stacks, _ in recording.kernels],
    "guards": places(o.stack for o in recording.origins if "4096" in o.name),
    "note": "".join(vars(error)["_origin_notes"]),
    "summary": summary.getvalue(),
    "hits": [counters["aot_autograd"]["autograd_cache_hit"],
             counters["inductor"]["fxgraph_cache_hit"]],
}))
"""
ADVICE = "TORCHINDUCTOR_FORCE_DISABLE_CACHES=1"


def run(folder, script=SCRIPT, **env):
    (folder / "model.py").write_text(script)
    env["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "cache")
    result = python("model.py", cwd=folder, env=env)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filled")
    return folder, run(folder)


@pytest.fixture
def folder(filled, tmp_path):
    return shutil.copytree(filled[0], tmp_path / "copy")


@pytest.mark.parametrize(
    ("edit", "hits"),
    [(("", ""), [1, 2]), (("wave", "other"), [0, 2]), (("x.sin()", "torch.sin(x)"), [0, 2])],
)
@pytest.mark.slow_but_for(1)
def test_lines_that_moved_or_were_written_another_way(filled, folder, edit, hits):
    """After an edit torch's outer cache is missed, and its inner one still hit."""
    cold = filled[1]
    assert cold["hits"] == [0, 0]
    assert cold["guards"] == ["9: return picked.sum()"]
    assert {place[0] for _, places in cold["kernels"] for place in places} == set("789")

    warm = run(folder, "\n" * 10 + SCRIPT.replace(*edit))

    def today(places):
        return [f"1{place}".replace(*edit) for place in places]

    assert warm["hits"] == hits
    assert warm["kernels"] == [[name, today(places)] for name, places in cold["kernels"]]
    assert warm["guards"] == today(cold["guards"])
    assert "line 18, in model\n    picked = " in warm["note"]
    assert ADVICE not in warm["summary"]


def lose(ours):
    shutil.rmtree(ours)


def damage(ours):
    for path in ours.glob("*/*"):
        path.write_bytes(path.read_bytes().replace(b"[1", b"[\xff") + b" ")


def block(ours):
    lose(ours)
    ours.touch()


@pytest.mark.parametrize("spoil", [lose, damage, block])
@pytest.mark.slow_but_for(1)
def test_without_our_data_the_lines_are_unknown(filled, folder, spoil):
    spoil(folder / "cache" / "fastframes")
    warm = run(folder, "\n" + SCRIPT)
    assert sorted(warm["kernels"]) == sorted([name, []] for name, _ in filled[1]["kernels"])
    assert warm["guards"] == []  # Not the call, as if no line had made them.
    assert ADVICE in warm["note"]
    assert ADVICE in warm["summary"]


PRECOMPILED = """
import json, torch, torch._dynamo.precompile_context, fastframes.torch as fft
torch._dynamo.config.caching_precompile = True
def model(x):
    return x @ x
with fft.record() as recording:
    torch.compile(model)(torch.ones(4, 4))
    torch._dynamo.precompile_context.PrecompileContext.save_to_dynamo_cache()
print(json.dumps(fft.explain(recording, "aten::mm")))
"""


@pytest.mark.slow
def test_precompiled_code_gets_advice_that_helps(tmp_path):
    filled, hit = (run(tmp_path, PRECOMPILED) for _ in range(2))
    assert "return x @ x" in filled
    assert "no known line" in hit
    assert "without torch._dynamo.config.caching_precompile" in hit
    assert run(tmp_path, PRECOMPILED.replace("True", "False")) == filled


def test_a_folder_that_cannot_be_written_does_no_harm(filled, folder):
    block(folder / "cache" / "fastframes")
    fresh = run(folder, TORCHINDUCTOR_FX_GRAPH_CACHE="0", TORCHINDUCTOR_AUTOGRAD_CACHE="0")
    assert fresh["kernels"] == filled[1]["kernels"]
