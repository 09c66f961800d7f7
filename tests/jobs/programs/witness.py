"""Writes down what a job has computed, and then plants faults that show who was watching.

It knows nothing of fastframes, so a job is the same program in every mode.
"""

import collections
import ctypes
import gc
import hashlib
import json
import pickle
import random
import sys
import time
from pathlib import Path

import numpy as np
import torch
from parts import DEVICE, STEPS, WIDTH, Gain

# A profile holds torch's events until its next flush, so each quarter of a job must last past one.
_SECONDS_FOR_A_STEP = 0.15 if DEVICE == "cuda" else 0.01

_losses = []
memory = collections.defaultdict(list)  # By what is measured: its amount at each step.


class _MallocInfo(ctypes.Structure):
    _fields_ = (("fields", ctypes.c_size_t * 10),)


_mallinfo = ctypes.CDLL(None).mallinfo2
_mallinfo.restype = _MallocInfo


def heap_bytes():
    """What `malloc` has handed out. Unlike the resident size, it falls with each `free`."""
    fields = _mallinfo().fields
    mapped, in_arenas = fields[4], fields[7]
    return mapped + in_arenas


def step(loss):
    _losses.append(loss)
    print(f"step {len(_losses)}: {loss}")
    time.sleep(_SECONDS_FOR_A_STEP)
    if len(_losses) == 1:
        gc.freeze()  # Or each collection would take longer than a step.
    gc.collect()
    memory["Python objects"].append(sys.getallocatedblocks())
    memory["heap bytes"].append(heap_bytes())
    if DEVICE == "cuda":
        memory["device bytes"].append(torch.cuda.memory_allocated())


def finish(model, one_more_step):
    """Ends a job. What is printed from here on may differ between modes."""
    assert len(_losses) == STEPS
    outcome = {
        "losses": list(_losses),
        "weights": {name: _digest(each) for name, each in model.state_dict().items()},
        "random state": _random_state(),
        "memory": {name: list(amounts) for name, amounts in memory.items()},
        "device": DEVICE,
    }
    for stream in (sys.stdout, sys.stderr):
        print("The job is done.", file=stream, flush=True)  # the end
    outcome["error in backward"] = _error_of(_change_a_saved_tensor)
    (gain,) = (module for module in model.modules() if isinstance(module, Gain))
    gain.power.neg_()
    outcome["error for a NaN"] = _error_of(one_more_step)
    torch.fx.symbolic_trace(lambda x: x + 1)  # the trace
    rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
    Path(f"outcome{rank}.json").write_text(json.dumps(outcome))


def log_like_torchrun(rank):
    """Gives a rank's output files of its own, where torchrun's `--redirects` would put them."""
    (folder := Path(f"ranks/run/attempt/{rank}")).mkdir(parents=True)
    sys.stdout, sys.stderr = (
        (folder / f"{name}.log").open("w", 1) for name in ("stdout", "stderr")
    )


def _digest(tensor):
    local = tensor.to_local() if hasattr(tensor, "to_local") else tensor
    return hashlib.sha256(local.cpu().flatten().view(torch.uint8).numpy()).hexdigest()


def _random_state():
    states = {"python": random.getstate(), "numpy": np.random.get_state()[1:]}
    digests = {name: hashlib.sha256(pickle.dumps(s)).hexdigest() for name, s in states.items()}
    digests["cpu"] = _digest(torch.get_rng_state())
    if DEVICE == "cuda":
        digests["cuda"] = _digest(torch.cuda.get_rng_state())
    return digests


def _change_a_saved_tensor():
    hidden = torch.ones(WIDTH, device=DEVICE, requires_grad=True) * 2
    loss = hidden.sin().sum()  # the sine
    hidden += 1
    loss.backward()


def _error_of(function):
    try:
        function()
    except Exception as error:
        text = "\n".join([str(error), *getattr(error, "__notes__", [])])
        return {"type": type(error).__name__, "text": text}
    return None
