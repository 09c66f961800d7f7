"""What is not the block's to judge: a forked child, and the program's own signal handlers."""

import signal
import sys

import pytest
import torch

import fastframes.torch as fft
from fastframes.torch._nans.tracker import Tracker


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_loaders_worker_is_not_watched():
    def count(batch):
        return len((torch.zeros(2) / 0).tolist()) + int((torch.zeros(()) / 0).item() != 0)

    options = {"num_workers": 1, "collate_fn": count, "multiprocessing_context": "fork"}
    with fft.find_nans():
        assert list(torch.utils.data.DataLoader([0], **options)) == [3]
        with pytest.raises(FloatingPointError):
            count(None)


def test_a_signal_handlers_exception_reaches_the_program(monkeypatch):
    def handler(number, frame):
        raise TimeoutError

    monkeypatch.setattr(Tracker, "_after", lambda *_: signal.raise_signal(signal.SIGINT))
    outer = signal.signal(signal.SIGINT, handler)
    try:
        with fft.find_nans(), pytest.raises(TimeoutError):
            torch.ones(1)
    finally:
        signal.signal(signal.SIGINT, outer)
