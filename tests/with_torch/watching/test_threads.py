"""Under the command, every thread is watched for NaNs."""

import re

SCRIPT = """
    from concurrent.futures import ThreadPoolExecutor
    older = ThreadPoolExecutor(1)
    older.submit(int).result()
    import torch

    def make():
        return torch.ones(2).neg().log()  # the maker

    def train():
        (torch.zeros(2, requires_grad=True).sqrt() * 0).sum().backward()  # the derivative

    def show(function):
        try:
            function()
        except FloatingPointError as error:
            print(error._origin_notes[0].rpartition("# ")[2].strip())

    with ThreadPoolExecutor(4) as pool:
        show(older.submit(lambda: make().sum().item()).result)
        show(pool.submit(lambda: make().sum().item()).result)
        show(lambda: pool.submit(make).result().sum().item())
        for future in [pool.submit(train) for _ in range(8)]:
            show(future.result)
    ThreadPoolExecutor(1).submit(lambda: show(lambda: make().tolist()))
"""


def test_a_nan_is_named_whichever_thread_makes_it_and_reads_it(cli):
    result = cli("run", "--find-nans", "script.py", script=SCRIPT)
    assert result.stdout.splitlines() == [*["the maker"] * 3, *["the derivative"] * 8, "the maker"]
    told = result.stderr.partition("\nNaNs\n")[2]
    assert re.search(r"# the maker\n.* 4 times", told)
    assert (result.returncode, "2 NaNs" in result.stderr) == (0, True)


def test_a_thread_may_import_torch(cli):
    script = """
        import threading
        (thread := threading.Thread(target=__import__, args=["torch"])).start()
        thread.join()
        import torch
        torch.ones(2).neg().log().sum().item()
    """
    result = cli("run", "--find-nans", "--profile", "script.py", script=script)
    assert (result.returncode, "It ended with FloatingPointError" in result.stderr) == (1, True)
