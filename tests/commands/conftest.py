from types import SimpleNamespace

import pytest

from observatory.cli import main


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs a command that only reads, in this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")

    def run(*arguments):
        code = main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        return SimpleNamespace(code=code, out=out, err=err)

    return run
