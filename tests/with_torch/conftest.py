import pytest
import torch

import fastframes.torch as fft


@pytest.fixture(autouse=True)
def _fresh_torch():
    yield
    statuses = fft.status().values()
    fft.uninstall()
    torch.compiler.reset()
    assert not [status for status in statuses if status.startswith("active, but")]


@pytest.fixture
def hooks():
    fft.install()
    assert set(fft.status().values()) == {"active"}
