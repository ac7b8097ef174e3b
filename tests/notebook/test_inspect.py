from pathlib import Path

from IPython.core.error import UsageError

LOG = Path(__file__).parents[1] / "formats/logs/other_soc.txt"


def test_inspect_shows_files_and_leaves_the_notebooks_session_recording(notebook):
    notebook.run(f"%observatory inspect '{LOG}'")
    assert "compiled for another SoC" in str(notebook.shown)
    assert notebook.session.name == LOG.name
    assert notebook.run("toy.work()") == "observatory: no warnings"
    notebook.run("%observatory inspect absent.pte", raises=UsageError)
    assert "absent.pte: No such file" in str(notebook.error)
