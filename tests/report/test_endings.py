"""How a job ended, told from made-up reports of its ranks."""

import io

import pytest
from playwright.sync_api import expect

from fastframes import Frame, Stack
from fastframes._findings import Failure, Process, Profile, Report, Watched
from fastframes._findings.costs import Cost
from fastframes._findings.processes import Collective, ProcessGroup, ThreadStack
from fastframes._findings.provenance import made_at
from fastframes.report import _build, _collectives, _json_format, _page, _terminal

# A letter stands for a line. B is a barrier, R and S are broadcasts, and the rest all_reduces.
NAMES = {"B": "barrier", "R": "broadcast", "S": "broadcast"}


def at(letter):
    return Stack([Frame("train.py", ord(letter), "train", line=f"line_{letter}()")])


def process(rank, letters, size=2, first=1, **fields):
    collectives = tuple(
        Collective(number, NAMES.get(letter, "all_reduce"), "", at(letter), 100.0)
        for number, letter in enumerate(letters, first)
    )
    group = ProcessGroup("0", tuple(range(size)) if rank == 0 else (), collectives)
    usual = {"ending": "SIGTERM", "time": 200.0, "threads": (ThreadStack("", at(letters[-1])),)}
    return Process(rank + 1, rank, size, groups=(group,), **usual | fields)


def report(process, **fields):
    made = Report("train.py", [], failure=process.failure, rank=process.rank, **fields)
    made.processes, made.watched = [process], Watched(("compiles",))
    return _json_format.loads(_json_format.dumps(_build.completed(made)).encode())


def comparison(*processes):
    _terminal.print_comparison(list(map(report, processes)), output := io.StringIO())
    return output.getvalue()


def named(*courses, **fields):
    """The ranks and the letter that are blamed, or else the letters of the candidates."""
    ranks = [process(n, each, len(courses), **fields) for n, each in enumerate(courses)]
    if parting := _collectives.first_parting(ranks):
        if parting.extra:
            return parting.extra.ranks, chr(parting.extra.collective.stack[0].lineno)
        return {chr(side.collective.stack[0].lineno) for side in parting.sides}
    return None


@pytest.mark.parametrize(
    ("courses", "expected"),
    [
        (("LLXLLL", "LLLLLB"), ([0], "X")),
        (("LXLXLXLX", "LLLLLLLB"), ([0], "X")),  # At every step.
        (("LLXYLL", "LLLLLB"), ([0], "X")),  # Two in a row.
        (("LLLLLB", "LLXLLL", "LLXLLL"), ([1, 2], "X")),  # One rank leaves it out.
        (("LXLLLLXL", "LLLLLXLB"), ([0], "X")),  # The others run that line too, at other steps.
        (("RLLXLL", "SLLLLB"), ([0], "X")),  # The root of a broadcast has a line of its own,
        (("RSRSLXLL", "SRSRLLLB"), ([0], "X")),  # or the ranks take turns at being it.
        (("LLLL", "LLL"), ([0], "L")),  # The other waits elsewhere.
        (("LLLL", "LLLB"), {"L", "B"}),  # Nothing shows which of them is out of place.
        (("LLX", "LLY", "LLB"), {"X", "Y", "B"}),
        (("RLLB", "SLLB"), None),
    ],
)
def test_the_first_collective_that_only_some_ran(courses, expected):
    assert named(*courses) == expected


def test_a_rank_that_is_only_a_moment_behind_has_left_out_nothing():
    assert named("LLLL", "LLL", time=100.1) is None
    assert named("LLLL", "LLL", time=100.1, ending="exited") == ([0], "L")


def test_records_that_start_at_different_collectives_are_compared_by_number():
    ranks = (
        process(0, "FG" * 20 + "XFGF", first=101),
        process(1, "G" + "FG" * 19 + "FGFB", first=102),
    )
    text = comparison(*ranks)
    assert "rank 0 alone ran all_reduce\n    train.py:88  line_X()" in text
    assert "TORCH_FR_BUFFER_SIZE" not in text
    assert "TORCH_FR_BUFFER_SIZE" in comparison(
        process(0, "FG" * 20, first=101), process(1, "GF" * 20, first=101)
    )


def test_a_thousand_ranks_read_as_easily_as_two(show):
    ranks = [process(n, "LLXLLL" if n == 617 else "LLLLLB", 1000) for n in range(1000) if n != 3]
    assert comparison(*ranks).split("\n") == [
        "fastframes: the ranks hung, since they ran different collectives",
        "",
        "The first collective that only some ranks ran",
        "  rank 617 alone ran all_reduce",
        "    train.py:88  line_X()",
        "  ranks 0-2, 4-616, 618-999 did not.",
        "",
        "Where each rank stood",
        "  rank 617, which got SIGTERM",
        "    train.py:76  line_L()",
        "  ranks 0-2, 4-616, 618-999, which got SIGTERM",
        "    train.py:66  line_B()",
        "  There is no report of rank 3.",
        "",
    ]
    page = show(_page.render(list(map(report, ranks))))
    expect(page.locator("#ending li")).to_have_count(5)
    page.locator("#ending .link").first.click()
    expect(page.locator("#source [aria-selected=true]")).to_contain_text("line_X()")


def failed(rank, letter, time, message="", **fields):
    failure = Failure("RuntimeError", message, at(letter), **fields)
    return process(rank, "L", 3, ending="exited", time=time, failure=failure)


def test_a_rank_that_has_only_lost_its_peer_is_not_the_first_to_fail(show):
    lost = failed(0, "L", 1.0, collective="lost peer")
    ranks = lost, failed(1, "Y", 3.0), failed(2, "X", 2.0, "<b>\x1b[31m")
    text = comparison(*ranks)
    assert text.startswith("fastframes: rank 2 failed first, with RuntimeError at train.py:88\n")
    assert "Then rank 1: RuntimeError" in text
    assert "\x1b" not in text
    page = show(_page.render(list(map(report, ranks))))
    expect(page.locator("#ending li").first).to_contain_text("rank 2: RuntimeError: <b>")
    expect(page.locator("#run")).to_have_value("rank 2")
    expect(page.locator("#source [aria-selected=true]")).to_contain_text("line_X()")
    assert "agree" not in page.locator("body").inner_text()


def test_a_rank_that_left_only_a_draft_was_killed_if_the_others_lost_it():
    draft = process(1, "LK", ending="running")
    lost = failed(0, "L", 201.0, collective="lost peer")
    assert "rank 1 died first, and left only a draft" in comparison(lost, draft)
    assert "rank 1 died first" in comparison(process(0, "L", time=201.0), draft)
    assert "died" not in comparison(process(0, "L", time=199.0), draft)
    assert "line_K()" in comparison(lost, draft)
    timed_out = failed(0, "L", 201.0, collective="timeout")
    assert "died" not in comparison(timed_out, draft)


@pytest.mark.parametrize("ending", ["SIGTERM", "running", "exited"])
def test_ranks_agree_only_if_all_ended_well_and_had_something_to_compare(ending):
    assert "agree" not in comparison(
        process(0, "L", ending="exited"), process(1, "L", ending=ending)
    )


def test_the_page_has_the_ranks_times_side_by_side(show):
    def timed(rank):
        seconds = {"D": 3.0, "B": 1.0} if rank == 40 else {"D": 1.0, "B": 3.0}
        costs = (Cost("run_seconds", "forward", made_at(at(at_)), s) for at_, s in seconds.items())
        ended = process(rank, "L", 64, ending="exited", threads=())
        return report(ended, profile=Profile(tuple(costs), (), 0, ()))

    page = show(_page.render(list(map(timed, range(64)))))
    header, total, _, line = (
        row.split("\t") for row in page.locator("#times tr").all_inner_texts()
    )
    assert len(header) == 9
    assert set(total[1:]) == {"4.00 s"}
    assert "line_D()" in line[0]
    assert line[header.index("rank 40")] == "3.00 s"


def test_redaction_covers_each_process():
    failure = Failure("KeyError", "a secret", Stack([Frame("/home/a/b.py", 1, "f", line="secret")]))
    made = report(process(0, "L", failure=failure, threads=(ThreadStack("", failure.stack),)))
    text = _json_format.dumps(_build.redacted(made))
    assert [leak for leak in ("secret", "/home", "line_L") if leak in text] == []


def test_a_rank_that_is_behind_has_not_run_different_collectives():
    text = comparison(process(0, "LLL", ending="running"), process(1, "LL", ending="running"))
    assert text.startswith("fastframes: the others were waiting for rank 1\n")
    interrupt = Failure("KeyboardInterrupt", "", at("L"))
    stopped = {"ending": "exited", "failure": interrupt, "time": 100.1}
    text = comparison(process(0, "LLL", **stopped), process(1, "LL", **stopped))
    assert text.startswith("fastframes: the ranks got KeyboardInterrupt\n")
    assert "only some" not in text


def test_after_a_restart_the_last_attempt_comes_first():
    earlier = failed(1, "X", 1.0)._replace(id=9, world_size=2)
    text = comparison(process(0, "LYL"), earlier, process(1, "LLB"))
    assert text.startswith("fastframes: the ranks hung")
    assert "Before a restart, rank 1 ended with RuntimeError\n    train.py:88" in text
    ended = {"ending": "exited", "threads": ()}
    text = comparison(process(0, "L", **ended), earlier, process(1, "L", **ended))
    assert text.startswith("fastframes: the ranks ended well after a restart")
