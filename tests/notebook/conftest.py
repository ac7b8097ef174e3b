import sys

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config


class Notebook:
    """A real IPython shell, with what each cell displayed."""

    def __init__(self, shell):
        self.shell, self.names = shell, shell.user_ns
        self.outputs = []
        """Of the last cell, as they are now: a later cell may update one."""
        self.ever_shown = []
        """Of the last cell, with those that others have replaced."""
        self._by_id = {}
        shell.display_pub.publish = self._publish
        shell._showtraceback = lambda *_: self.outputs.append({"traceback": True})

    def _publish(self, data, *_, transient=None, update=False, **__):
        self.ever_shown.append(data)
        if update:
            output = self._by_id[transient["display_id"]]
            output.clear()
            output.update(data)
        else:
            self.outputs.append(output := dict(data))
            self._by_id[(transient or {}).get("display_id")] = output

    @property
    def shown(self):
        return [data for data in self.outputs if data and "traceback" not in data]

    def run(self, code, cell=None, raises=None):
        """The plain text of the cell's displays."""
        self.outputs, self.ever_shown = [], []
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
