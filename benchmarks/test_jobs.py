"""What `fastframes run` costs a job beyond its hooks: for idle children, and for drafts."""

import subprocess
import sys
import textwrap

import pytest

CHILDREN = {
    "a child without torch": """
        import subprocess, sys, time
        start = time.perf_counter()
        for _ in range(30):
            subprocess.run([sys.executable, "-c", "pass"])
        print(time.perf_counter() - start)
    """,
    "a loader with two forked workers, for 500 batches": """
        import time, torch
        loader = torch.utils.data.DataLoader(torch.ones(4000, 64), 8, num_workers=2)
        start = time.perf_counter()
        sum(1 for _ in loader)
        print(time.perf_counter() - start)
    """,
    "the same with one spawned worker": """
        import time, torch
        if __name__ == "__main__":
            options = {"num_workers": 1, "multiprocessing_context": "spawn"}
            loader = torch.utils.data.DataLoader(torch.ones(4000, 64), 8, **options)
            start = time.perf_counter()
            sum(1 for _ in loader)
            print(time.perf_counter() - start)
    """,
}
# The drafts' thread is the only other one, so it has the processor time that the main one lacks.
DRAFTS = """
    import time, torch, transformers
    torch.set_num_threads(1)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=2000, num_hidden_layers=4, **sizes)
    model, tokens = transformers.LlamaForCausalLM(config), torch.randint(2000, (2, 32))
    model = torch.compile(model, backend="eager")
    model(tokens, labels=tokens).loss.backward()
    start, others = time.perf_counter(), time.process_time() - time.thread_time()
    while time.perf_counter() - start < 60:
        model(tokens, labels=tokens).loss.backward()
    print(100 * (time.process_time() - time.thread_time() - others) / 60)
"""


def printed_by(folder, script, *command):
    (folder / "script.py").write_text(textwrap.dedent(script))
    arguments = [sys.executable, *command, "script.py"]
    return float(subprocess.run(arguments, cwd=folder, capture_output=True, check=True).stdout)


@pytest.mark.parametrize("child", CHILDREN)
def test_children(race, tmp_path, child):
    def run(*options):
        return lambda: printed_by(tmp_path, CHILDREN[child], "-m", "fastframes", "run", *options)

    race({"--no-children": run("--no-children"), "followed": run()}, rounds=5)


def test_drafts(race, tmp_path):
    command = ("-m", "fastframes", "run", "--json", "report.json")
    race({"drafts": lambda: printed_by(tmp_path, DRAFTS, *command)}, rounds=1, unit="%")
