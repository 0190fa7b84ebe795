"""The example notebook, in a real kernel."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from urma import InputError
from urma.adapt import load
from urma.adapt.models.model import load_model

NOTEBOOK = Path(__file__).parent.parent / "examples/unet.ipynb"
# Timing is cut short, and no stage counts as too short to keep its bar.
SET_UP = """
from urma.benchmarks import measure
from urma.system import progress
measure.MAX_CALLS, progress._SETTLING_SECONDS = 2, 0
"""
CHECKS = """
assert type(load(run)) is UNet
assert report.gain("arrays").points > 20
from dataclasses import replace
replace(report, rows=[replace(report.rows[0], name="<script>")])
"""


def test_the_notebook_goes_from_a_module_to_a_benched_export(tmp_path):
    notebook, cell = nbformat.read(NOTEBOOK, 4), nbformat.v4.new_code_cell
    assert not any(each.get("outputs") for each in notebook.cells)
    notebook.cells = [cell(SET_UP), *notebook.cells, cell(CHECKS)]
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output for each in notebook.cells for output in each.get("outputs", [])]
    shown = "".join(each.get("data", {}).get("text/html", "") for each in outputs)
    assert "".join(each.get("text", "") for each in outputs).count("Adapting to 16 frames") == 1
    for part in '<progress value="20" max="20">', "Verdict", "export/model.onnx", "&lt;script&gt;":
        assert part in shown

    # This process has no UNet.
    run = tmp_path / "runs/arrays-1"
    assert load_model(run).classes.names == ("field", "road", "roof")
    with pytest.raises(InputError, match=r"load\(run, network\)"):
        load(run)
