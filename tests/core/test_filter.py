import json
import os
import pickle
import sys
from pathlib import Path

import pytest

import fastframes
from fastframes import Frame, FrameFilter, Stack, extract

STDLIB = Path(os.__file__).parent


def kept(filename, frame_filter=None):
    return bool(Stack([Frame(str(filename), 1, "f")]).filter(frame_filter))


@pytest.mark.parametrize(
    "filename",
    [
        STDLIB / "site-packages/transformers/modeling.py",
        STDLIB / "site-packages/torch_utils/a.py",
        STDLIB / "site-packages/torchvision/a.py",
        STDLIB / "site-packages/mine/torch/a.py",
        "/srv/project/torch/model.py",
        "/srv/project/fastframes/model.py",
        f"{STDLIB}-mine/json/a.py",
        "<string>",
        "<ipython-input-3>",
        "model.py",
        "nul\0.py",
    ],
)
def test_the_users_files(filename):
    assert kept(filename)


@pytest.mark.parametrize(
    "filename",
    [
        json.__file__,
        fastframes.__file__,
        "<frozen importlib._bootstrap>",
        "<eval_with_key>.3",
        "/elsewhere/lib/python3.9/contextlib.py",
        "/elsewhere/lib/python3.9/site-packages/torch/fx/proxy.py",
        "C:\\env\\Lib\\site-packages\\torch\\fx\\proxy.py",
    ],
)
def test_the_frameworks_files(filename):
    assert not kept(filename)


def test_filter_on_a_running_stack():
    stack = json.loads("1", parse_int=lambda _: extract())
    users = stack.filter(FrameFilter(exclude=["_pytest", "pluggy"]))
    assert [frame.name for frame in users[-2:]] == ["test_filter_on_a_running_stack", "<lambda>"]
    assert not any("pluggy" in frame.filename for frame in users)
    assert stack.filter(FrameFilter(include=[json]))[-2].name == "raw_decode"


def test_include_wins_and_both_add_to_the_default(tmp_path):
    frame_filter = FrameFilter(include=[tmp_path / "a" / "b"], exclude=[str(tmp_path / "a")])
    for same in (frame_filter, pickle.loads(pickle.dumps(frame_filter))):
        assert kept(tmp_path / "a/b/c.py", same)
        assert not kept(tmp_path / "a/c.py", same)
        assert kept(tmp_path / "ab/c.py", same)
        assert not kept(json.__file__, same)


def test_names_are_found_without_importing(tmp_path, monkeypatch):
    (tmp_path / "zoo").mkdir()
    (tmp_path / "zoo/__init__.py").write_text("raise SystemExit")
    (tmp_path / "zoo/layers.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    frame_filter = FrameFilter(exclude="zoo.layers")
    assert not kept(tmp_path / "zoo/layers.py", frame_filter)
    assert kept(tmp_path / "zoo/__init__.py", frame_filter)
    assert "zoo" not in sys.modules


def test_a_linked_folder(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "real")
    assert not kept(tmp_path / "link/a.py", FrameFilter(exclude=[tmp_path / "real"]))


def test_bad_filters():
    with pytest.raises(ValueError, match="no_such_package"):
        FrameFilter(exclude=["no_such_package"])
    for places in (3, [3]):
        with pytest.raises(TypeError, match="int"):
            FrameFilter(include=places)
    with pytest.raises(TypeError, match="FrameFilter"):
        extract().filter("torch")


def test_the_cache_of_verdicts_is_bounded():
    frame_filter = FrameFilter()
    assert all(kept(f"<{number}>", frame_filter) for number in range(10_000))
    assert len(frame_filter._verdicts) <= frame_filter._verdicts.MAX_SIZE


@pytest.mark.parametrize(
    ("path", "is_users"),
    [
        ("/env/site-packages/einops/_backends.py", False),
        ("/env/site-packages/torchao/quantization/quant_api.py", False),
        ("C:\\env\\site-packages\\einx\\op.py", False),
        ("/env/site-packages/torchvision/models/resnet.py", True),
        ("/env/site-packages/executorch/examples/models/llama/model.py", True),
        ("/env/site-packages/timm/layers/mlp.py", True),
        ("/srv/models/site-packages/einops/einops.py", False),
        ("/srv/project/einops/mine.py", True),
    ],
)
def test_libraries_of_operators_are_hidden_and_their_models_are_not(path, is_users):
    assert len(Stack([Frame(path, 1, "f")]).filter()) == is_users


def test_an_installed_handler_hides_installed_code_up_to_the_users_own():
    calls = [
        ("/env/site-packages/library/model.py", "forward"),
        ("/env/site-packages/library/tensor.py", "__torch_dispatch__"),
        ("/env/site-packages/torch/_ops.py", "__call__"),
        ("/env/site-packages/other/kernels.py", "matmul"),
        ("/srv/project/mine.py", "callback"),
        ("/env/site-packages/library/model.py", "layer"),
    ]
    stack = Stack(Frame(path, 1, name) for path, name in calls)
    assert [frame.name for frame in stack.filter()] == ["forward", "callback", "layer"]
