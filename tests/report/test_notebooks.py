import json

import pytest

from support import run_code

CELLS = """
from IPython.core.interactiveshell import InteractiveShell
from ipykernel.compiler import CachingCompiler

shell = InteractiveShell.instance(compiler_class=CachingCompiler)
for cell in [
    "import sys, torch, fastframes.torch as fft",
    "x = torch.ones(2)",
    "def double(x):\\n    return x * 2  # the line\\n\\n# the rest of the cell",
    "with fft.profile() as recording:\\n    torch.fx.symbolic_trace(double)\\n    double(x)",
    "recording.print_summary(sys.stdout)\\nrecording.save_json('r.json')",
]:
    shell.run_cell(cell, store_history=True).raise_error()
"""


def test_a_row_has_its_cells_number_and_source(tmp_path):
    pytest.importorskip("ipykernel")
    rows = run_code(CELLS, cwd=tmp_path, env={"IPYTHONDIR": str(tmp_path)}).split("\n")
    own = [row for row in rows if row.startswith("  Cell [3]:2 ")]
    assert len(own) == 2
    assert all(row.endswith("return x * 2  # the line") for row in own)
    sources = json.loads((tmp_path / "r.json").read_text())["sources"]
    assert sources["Cell [3]"]["4"] == "# the rest of the cell"
