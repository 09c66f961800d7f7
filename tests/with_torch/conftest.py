import pytest
import torch

import fastframes.torch as fft


@pytest.fixture(autouse=True)
def _fresh_torch():
    torch.compiler.reset()
    yield
    fft.uninstall()
    torch.compiler.reset()


@pytest.fixture
def hooks():
    fft.install()
    assert set(fft.status().values()) == {"active"}
