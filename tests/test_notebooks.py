from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@each_notebook
def test_a_notebook_is_committed_without_outputs(path):
    assert not any(cell.get("outputs") for cell in nbformat.read(path, 4).cells)


@pytest.mark.notebooks
@each_notebook
def test_a_notebook_runs_in_an_empty_folder_and_draws_a_figure(path, tmp_path):
    notebook = nbclient.execute(nbformat.read(path, 4), cwd=tmp_path, timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("application/vnd.plotly.v1+json" in each.get("data", {}) for each in outputs)
    assert not [each.text for each in outputs if "Warning" in each.get("text", "")]
