"""Run the tutorials again, and save each with outputs that read well without a kernel.

usage: python notebooks/refresh.py [NOTEBOOK ...]
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

TUTORIALS = sorted(Path(__file__).parent.glob("*.ipynb"))
WIDGET = "application/vnd.jupyter.widget-view+json"

_CELL_SECONDS = 900
_PROJECT = Path(__file__).resolve().parents[1]
# Libraries log to standard error, which is dropped whole. These lines of QNN's go to standard output.
_NOISE = re.compile(r"^(\[QNN Partitioner| # LIBNATIVE).*\n+", re.MULTILINE)
_TOKEN = re.compile(r' data-observatory="\w*"|<style[^>]*>\.jp-OutputArea.*?</style>')


def run(path: Path, folder: Path) -> nbformat.NotebookNode:
    """Runs a notebook in a kernel of its own in `folder`. A cell that raises, or a lens that does, ends it."""
    notebook = nbformat.read(path, as_version=4)
    shutil.copytree(path.with_name("bug-report"), folder / "bug-report")
    client = NotebookClient(
        notebook,
        timeout=_CELL_SECONDS,
        record_timing=False,
        store_widget_state=False,
        coalesce_streams=True,
        resources={"metadata": {"path": folder}},
    )
    environment = {**os.environ, "OBSERVATORY_STRICT": "1", "IPYTHONDIR": str(folder / ".ipython")}
    for name in ("OBSERVATORY_DIR", "OBSERVATORY_SET"):
        environment.pop(name, None)
    client.execute(env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return _cleaned(notebook)


def _cleaned(notebook: nbformat.NotebookNode) -> nbformat.NotebookNode:
    notebook.metadata.language_info = {"name": "python"}
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = list(filter(None, map(_for_readers, cell.outputs)))
    return notebook


def _for_readers(output: nbformat.NotebookNode) -> nbformat.NotebookNode | None:
    if output.output_type == "stream":
        output.text = _NOISE.sub("", output.text).lstrip("\n")
        return output if output.name == "stdout" and output.text else None
    if output.output_type == "error":
        return output
    for kind in {"text/html", "text/plain"} & output.data.keys():
        output.data[kind] = output.data[kind].replace(f"{_PROJECT}{os.sep}", "")
    if "text/html" in output.data:
        output.data["text/html"] = _TOKEN.sub("", output.data["text/html"])
    # A widget is dead without its kernel. The summary that went out beside it stays.
    return output if output.data and WIDGET not in output.data else None


if __name__ == "__main__":
    for tutorial in map(Path, sys.argv[1:] or TUTORIALS):
        print(tutorial.name, flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            nbformat.write(run(tutorial, Path(scratch)), tutorial)
