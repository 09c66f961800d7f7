"""A server that warms up on its main thread, and then runs `generate()` on a pool of threads."""

import functools
import threading
from concurrent.futures import ThreadPoolExecutor

import torch
import witness
from parts import DEVICE, IS_COMPILED, STEPS, llama, sentences

THREADS = 3


@torch.inference_mode()
def answer(prompt):
    tokens = prompt[None].to(DEVICE)
    result = model.generate(
        tokens,
        attention_mask=torch.ones_like(tokens),
        max_new_tokens=3,
        do_sample=False,  # Threads would draw from one generator in any order.
        output_scores=True,
        return_dict_in_generate=True,
    )
    return result.sequences[0, len(prompt) :].tolist(), result.scores[-1].max().item()


def one_at_a_time(function):
    """Threads that check Dynamo's guards at once make it recompile at random steps."""
    lock = threading.Lock()

    @functools.wraps(function)
    def locked(*args, **kwargs):
        with lock:
            return function(*args, **kwargs)

    return locked


model = llama(layers=1).to(DEVICE).eval()
if IS_COMPILED:
    model.forward = one_at_a_time(torch.compile(model.forward))
warm_up, *prompts = sentences(1 + STEPS * THREADS)
for _ in range(2):
    answer(warm_up)
with ThreadPoolExecutor(THREADS) as pool:
    for step in range(STEPS):
        requests = prompts[step * THREADS : (step + 1) * THREADS]
        witness.step(list(pool.map(answer, requests)))
    witness.finish(model, lambda: pool.submit(answer, warm_up).result())
