import io
import json
import pickle
import zipfile

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fastframes.torch as fft
import nets
from fastframes import Frame, Stack
from fastframes._cli import main
from fastframes._findings import Finding, Report
from fastframes._findings.provenance import made_at
from fastframes.report import _build, _json_format, _limits, _page, _pt2, _ranks, _terminal
from support import FIXTURES, ROOT, hide, python

RELEASED = (FIXTURES / "report.json").read_bytes()


def test_a_report_renders_the_same_later_without_torch(example, tmp_path):
    result, folder = example
    code = hide("torch") + "from fastframes._cli import main; sys.exit(main())"
    outputs = ("--html", tmp_path / "r.html", "--json", tmp_path / "r.json")
    later = python("-c", code, "report", folder / "r.json", *outputs, cwd=ROOT)
    assert later.returncode == 0
    assert result.stderr.endswith(later.stderr)
    for name in ("r.html", "r.json"):
        assert (tmp_path / name).read_text() == (folder / name).read_text()


def test_the_released_report_opens_without_its_source():
    report = _json_format.loads(RELEASED)
    assert (report.title, report.rank, report.failure.type) == ("train.py", 1, "KeyError")
    node = report.findings[0]
    assert node[:2] + node[3:5] == ("node", "add", "add(%x, 1)", "fx Net")
    assert (node.where.stack[-1].lineno, node.where.stack[-1].colno, node.where.stack[-1].line) == (
        2,
        11,
        "return x + 1",
    )
    assert report.sources["/srv/model.py"][1] == "def forward(x):"
    assert _json_format.loads(_json_format.dumps(report).encode()) == report


def test_a_stored_version_2_report_opens_whole():
    stored = (FIXTURES / "gated.v2.json").read_bytes()
    report = _json_format.loads(stored)
    (again,) = (each for each in report.compiles if each.reasons)
    assert (again.id, again.function, again.call[-1].lineno) == ("3/1", "scale", 35)
    assert again.reasons[0].where.stack[-1].line == "return x * factor"
    saved_again = json.loads(_json_format.dumps(report))
    recompiles = [each for each in saved_again["findings"] if each["kind"] == "recompile"]
    recompiles += [reason for each in saved_again["compiles"] for reason in each["reasons"]]
    assert [each.pop("guard") for each in recompiles] == ["3/0: factor == True"] * 2
    assert saved_again == json.loads(stored)


def test_a_stored_profile_opens_whole():
    stored = (FIXTURES / "profiled.v2.json").read_bytes()
    report = _json_format.loads(stored)
    saving = [cost for cost in report.profile.costs if cost.measure == "saved_bytes"]
    assert sum(cost.amount for cost in saving if cost.where.stack[-1].lineno == 7) == 5 * 1024
    old = json.loads(stored)["profile"]
    assert [cost.amount for cost in report.profile.costs] == [x["amount"] for x in old["costs"]]
    assert [each.name for each in report.profile.operations] == [
        x["name"] for x in old["operations"]
    ]
    again = _json_format.loads(_json_format.dumps(report).encode())
    assert (again.findings, again.sources) == (report.findings, report.sources)
    assert {cost[:3] for cost in again.profile.costs} == {cost[:3] for cost in report.profile.costs}


def test_a_file_that_changed_since_is_only_quoted(tmp_path):
    path = str(tmp_path / "model.py")
    (tmp_path / "model.py").write_text("first\nsecond\n")
    for line, expected in (("second", {1: "first", 2: "second"}), ("older", {2: "older"})):
        findings = [Finding("node", "n", made_at(Stack([Frame(path, 2, "f", line=line)])))]
        assert _build.completed(Report("t", findings)).sources == {path: expected}


def archive(method=zipfile.ZIP_STORED, **members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as file:
        for name, data in members.items():
            file.writestr(name, data)
    return buffer.getvalue()


PT2 = (FIXTURES / "checked.pt2").read_bytes()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not a JSON report"),
        (pickle.dumps([1]), "not a JSON report"),
        (b"[" * 100_000, "not a JSON report"),
        (b'{"a": 1}', "not a fastframes report"),
        (RELEASED[:200], "damaged"),
        (RELEASED.replace(b'"version":1', b'"version":4'), "version 4 needs a newer"),
        (RELEASED.replace(b'"stack":0', b'"stack":-1'), "damaged"),
        (RELEASED.replace(b'"frames"', b'"other"'), "'frames' is missing"),
        (PT2[:3000], "archive is damaged"),
        (archive(**{"model/data.pkl": "x"}), "no exported program"),
        (archive(**{"a/models/model.json": "[]"}), "archive is damaged"),
        (archive(**{"a/models/m.json": '{"schema_version": {"major": 99}}'}), "needs a newer"),
        (archive(zipfile.ZIP_BZIP2, **{"a/models/m.json": "{}"}), "compressed in a way"),
        (None, "No such file"),
    ],
    ids=range(14),
)
def test_a_bad_file_gets_one_line(tmp_path, capsys, data, cause):
    if data is not None:
        (tmp_path / "bad\nfile").write_bytes(data)
    assert main(["report", str(tmp_path / "bad\nfile")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


junk = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just([]) | st.just({})
)


@given(st.data())
def test_any_damage_is_refused_or_renders(data):
    document = parent = json.loads(RELEASED)
    while True:
        key = data.draw(
            st.sampled_from(list(parent) if isinstance(parent, dict) else range(len(parent)))
        )
        if not (
            isinstance(parent[key], dict | list) and parent[key] and data.draw(st.integers(0, 4))
        ):
            break
        parent = parent[key]
    parent[key] = data.draw(junk)
    try:
        report = _json_format.loads(json.dumps(document).encode())
    except _limits.ReportError:
        return
    _terminal.print_report(report, output := io.StringIO())
    assert output.getvalue().startswith("fastframes: ")
    assert _page.render([report, report]).startswith("<!doctype")


class Explodes:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


def test_a_pt2_is_read_without_unpickling(tmp_path, capsys):
    with zipfile.ZipFile(io.BytesIO(PT2)) as saved:
        members = {
            n: saved.read(n) if n.endswith(".json") else pickle.dumps(Explodes())
            for n in saved.namelist()
        }
    (tmp_path / "m.pt2").write_bytes(archive(**members))
    assert main(["report", str(tmp_path / "m.pt2"), "--html", str(tmp_path / "m.html")]) == 0
    rows = capsys.readouterr().err.split("\n")
    assert "1 unbacked symbol" in next(row for row in rows if "n = count.item()" in row)
    assert "1 runtime assert" in next(row for row in rows if "torch._check(n % 2 == 0)" in row)


@pytest.mark.parametrize("names", [(), ("saving",)], ids=["ours", "torch's stacks"])
def test_a_fresh_pt2_with_a_subgraph(tmp_path, names):
    class Net(nets.Helped):
        def forward(self, x):
            return torch.cond(x.sum() > 0, nets.inverse_root, torch.neg, (self.proj(x),))

    with fft.enabled(*names):
        program = torch.export.export(Net(), (torch.ones(2),), strict=True)
    torch.export.save(program, tmp_path / "m.pt2")
    nodes = {
        f.name: f.where.stack for f in _pt2.load(tmp_path / "m.pt2").findings if f.kind == "node"
    }
    assert nodes["true_graph_0.rsqrt"][-1].line == "return x.rsqrt()"
    assert nodes["linear"][-1].filename == __file__


def test_text_stays_text_in_the_terminal():
    frame = Frame("[bold]\x1b[2J:smile:\udcff.py", 1, "f", line="x[red]\x07 \x9b")
    output = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    _terminal.print_report(
        Report("[link=x]é", [Finding("node", "n", made_at(Stack([frame])))]), output
    )
    text = output.buffer.getvalue().decode()
    assert r"[link=x]\xe9" in text
    assert r"[bold]\x1b[2J:smile:\udcff.py:1  1 node  x[red]\x07 \x9b" in text


def test_ranks_that_differ_only_in_order():
    first, second = (
        Finding("node", "n", made_at(Stack([Frame("m.py", n, "f", line="")])), f"op{n}()")
        for n in (1, 2)
    )
    reports = [Report("t", [first, second], rank=0), Report("t", [second, first], rank=1)]
    found = [(frame.lineno, sides) for frame, sides in _ranks.differences(reports)]
    assert found == [
        (1, [("rank 0", ["comes first to node op1()"])]),
        (2, [("rank 1", ["comes first to node op2()"])]),
    ]
