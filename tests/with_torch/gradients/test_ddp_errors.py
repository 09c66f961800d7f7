"""DDP's two errors name the parameters and their lines."""

import contextlib

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.utils.checkpoint import checkpoint

import fastframes.torch as fft
from support import marks, notes

pytestmark = [
    pytest.mark.usefixtures("hooks", "_group"),
    pytest.mark.filterwarnings("ignore:fastframes", "ignore::UserWarning"),
]


@pytest.fixture
def _group(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


class Net(nn.Module):
    def __init__(self, way):
        super().__init__()
        self.frozen = nn.Linear(4, 4).requires_grad_(False)
        self.extra = nn.Linear(4, 4)  # made
        self.body, self.way, self.calls = nn.Linear(4, 4), way, 0

    def forward(self, x):
        self.calls += 1
        return self.way(self, self.frozen(x))


def unused(net, x):
    return net.body(x)


def cut_from_the_second_step(net, x):
    hidden = net.extra(x)
    return net.body(hidden.detach() if net.calls > 1 else hidden)  # cut


def in_two_checkpoints(net, x):
    x = checkpoint(net.body, net.extra(x), use_reentrant=True)  # first
    return checkpoint(net.body, x, use_reentrant=True)  # second


def inside_and_outside(net, x):
    x = net.body(net.extra(x))  # first
    return checkpoint(net.body, x, use_reentrant=True)  # second


def error_of(way, block):
    def train():
        model = nn.parallel.DistributedDataParallel(Net(way))
        for _ in range(3):
            model(torch.ones(2, 4)).sum().backward()

    with pytest.raises(RuntimeError) as caught, block():
        train()
    return caught.value


def anomaly_mode():
    return torch.autograd.set_detect_anomaly(True, check_nan=False)


@pytest.mark.parametrize(
    ("way", "block", "expected", "words"),
    [
        (unused, contextlib.nullcontext, ["made", None], "--find-lost-gradients"),
        (unused, fft.find_lost_gradients, ["made"], "never called"),
        (cut_from_the_second_step, fft.find_lost_gradients, ["cut"], "cut off by detach()"),
    ],
)
def test_unused_parameters(way, block, expected, words):
    error = error_of(way, block)
    assert notes(error).startswith("extra.weight, extra.bias got no gradient.")
    assert (marks(error), words in notes(error)) == (expected, True)


@pytest.mark.parametrize("block", [anomaly_mode, fft.find_lost_gradients])
@pytest.mark.parametrize("way", [in_two_checkpoints, inside_and_outside])
def test_marked_as_ready_twice(way, block):
    error = error_of(way, block)
    assert marks(error) == ["first", "second"]
    assert "The parameter model.body." in notes(error)


@pytest.mark.parametrize("each_layer", [False, True])
@pytest.mark.parametrize(("way", "mark"), [(unused, "made"), (cut_from_the_second_step, "cut")])
def test_a_sharded_parameter_has_its_line_too(way, mark, each_layer):
    net = Net(way)
    net.calls, mesh = 1, dist.init_device_mesh("cpu", (1,))
    for module in [net.extra, net.body] * each_layer + [net]:
        fully_shard(module, mesh=mesh)
    with fft.find_lost_gradients() as recording:
        for _ in range(2):
            net(torch.ones(2, 4)).sum().backward()
    (lost,) = recording.lost_gradients
    assert (lost.name, lost.stack[-1].line.split("# ")[1]) == ("extra.weight, extra.bias", mark)
