import sys

from IPython.utils.process import system

EXPORT = """
import torch
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout()){}
torch.export.export(model, (torch.ones(1, 4),))
"""


def test_the_line_under_a_shell_command_tells_what_the_script_found_until_it_is_mended(notebook, tmp_path):
    notebook.shell.system = system  # Through a terminal of its own, as a kernel does it.
    (tmp_path / "export.py").write_text(EXPORT.format(""))
    line = notebook.run(f"!{sys.executable} export.py", cell="build")
    assert "1 warning" in line and "In `export.py`: " in line and "train" in line

    (tmp_path / "export.py").write_text(EXPORT.format(".eval()"))
    line = notebook.run(f"!{sys.executable} export.py", cell="build")
    assert "no warnings any more" in line and "accuracy exact" in line
    assert "Lenses that only its parent has did not run: `toy`" in line
    assert "replaces PYTHONPATH" in notebook.run(f"!PYTHONPATH=src {sys.executable} -c pass")
