import sys

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config


class Notebook:
    """A real IPython shell, with what each cell displayed."""

    def __init__(self, shell):
        self.shell, self.names, self.shown = shell, shell.user_ns, []
        shell.display_pub.publish = lambda data, *_, update=False, **__: update or self.shown.append(data)

    def run(self, code, cell=None, raises=None):
        """The plain text of the cell's displays."""
        self.shown.clear()
        self.result = self.shell.run_cell(code, store_history=True, cell_id=cell)
        self.error = self.result.error_before_exec or self.result.error_in_exec
        assert isinstance(self.error, raises or type(None)), self.error
        return "\n".join(filter(None, (data.get("text/plain") for data in self.shown)))

    @property
    def session(self):
        return self.shell.run_line_magic("observatory", "session")


@pytest.fixture
def notebook(tmp_path, monkeypatch, capsys):
    """With the extension loaded, and `toy` imported and registered."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / ".ipython"))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    book = Notebook(shell)
    book.run("import observatory\nfrom tests.support import toy\nobservatory.register_lens(toy.ToyLens);")
    book.greeting = book.run("%load_ext observatory")
    yield book
    shell.run_line_magic("unload_ext", "observatory")
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()
    assert "Error in callback" not in "".join(capsys.readouterr())
