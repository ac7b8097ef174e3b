import gc
import re
from collections import Counter

import pytest
from IPython.core.error import UsageError

import observatory
from observatory.recording import active
from tests.support import toy

WIDGET = "application/vnd.jupyter.widget-view+json"
WARN = "toy.work({'code': 'toy.odd', 'title': 'Something odd'});"


def test_loading_says_where_the_archive_is(notebook):
    [path] = re.findall(r"\.observatory/\S+\.obs", notebook.greeting)
    assert observatory.open(path).status == "running"


def test_one_quiet_line_follows_a_cell_that_recorded(notebook):
    assert notebook.run("1 + 1") == notebook.run("") == ""
    line = notebook.run("for _ in range(1200): toy.work()\nobservatory.collect('note', 1);")
    assert line == "observatory: no warnings" and len(notebook.shown) == 1
    assert str(notebook.session.records[-1].site) == "Cell In[4]:2"


def test_a_session_begun_by_hand_gets_its_line_too(notebook):
    notebook.run("mine = observatory.session('mine')")
    assert notebook.run(WARN).startswith("observatory: mine: 1 warning")
    assert notebook.run("toy.work()\nmine.stop()") == "observatory: mine: no new warnings, 1 warning in all"
    assert notebook.session == notebook.names["mine"]


def test_a_warning_is_shown_once(notebook):
    assert "1 warning\nwarning: Something odd" in notebook.run(WARN)
    assert notebook.run("toy.work()") == "observatory: no new warnings, 1 warning in all"


def test_a_warning_about_an_earlier_cells_record_is_shown(notebook):
    notebook.run("toy.work()")
    assert "toy.late" in notebook.run("toy.work({'code': 'toy.late', 'record': 1});")


def test_doing_a_cells_work_again_makes_history_of_its_findings(notebook):
    for _ in range(3):
        assert "Something odd" in notebook.run(WARN, cell="a")
    notebook.run("print(1)", cell="a")
    assert [it.severity for it in notebook.session.findings] == ["warning"]
    assert notebook.run("%%capture\ntoy.work()", cell="a") == "observatory: no warnings any more"
    [finding] = notebook.session.findings
    assert (finding.severity, finding.title) == ("note", "Since replaced: Something odd")


def test_a_failure_and_an_interrupt_leave_the_session_recording(notebook):
    assert "`work #1` failed: KeyError" in notebook.run("toy.work(toy.fail(KeyError()))", raises=KeyError)
    notebook.run("toy.work(toy.fail(KeyboardInterrupt()))", raises=KeyboardInterrupt)
    notebook.run("toy.work()")
    records = notebook.session.records
    assert [(it.status, it.parent) for it in records] == [
        ("failed", None),
        ("interrupted", None),
        ("ok", None),
    ]


def test_observe_runs_its_cell_like_any_other(notebook):
    text = notebook.run(
        "%%observe my try toy.count=5\nimport asyncio\nawait asyncio.sleep(0)\nx = toy.work(7)\nx"
    )
    assert notebook.result.result == notebook.names["x"] == 7
    assert "my try" in text and WIDGET in notebook.shown[-1] and "work #1" in notebook.shown[0]["text/html"]
    main, observed = observatory.open(notebook.session.path)
    assert (main.count(), observed.status, observed.records[0].site.line) == (0, "ok", 4)
    assert observed.info["lenses"]["toy"]["count"] == 5


def test_observe_ends_with_its_cell_however_that_ends(notebook):
    notebook.run("%%observe a\n1 / 0", raises=ZeroDivisionError)
    notebook.run("%%observe a\nraise KeyboardInterrupt", raises=KeyboardInterrupt)
    notebook.run("%%observe\n%%time\ntoy.work()")
    notebook.run("%%observe b\nget_ipython().run_cell('toy.work()')\ntoy.work()")
    notebook.run("%%observe c toy.cont=1\nran = True", raises=UsageError)
    assert "ran" not in notebook.names and len(active.recorders) == 1
    sessions = [(it.name, it.status, it.count()) for it in observatory.open(notebook.session.path)[1:]]
    assert sessions == [("a", "failed", 0), ("a (2)", "interrupted", 0), ("cell", "ok", 1), ("b", "ok", 2)]


def test_the_explorer_has_a_static_twin_and_follows_later_cells(notebook):
    notebook.run(WARN)
    for line in ("%observatory", "%observatory toy", "s = %observatory session\ndisplay(s)"):
        notebook.run(line)
        assert "Something odd" in notebook.shown[0]["text/html"] and WIDGET in notebook.shown[1]
    notebook.run("widget = s.view()")
    notebook.run("pass")
    assert notebook.names["widget"].revision == 0
    notebook.run("toy.work()")
    assert notebook.names["widget"].revision == 1


def test_start_and_stop(notebook):
    first = notebook.session
    assert "recording 'notebook (2)'" in notebook.run("%observatory start")
    notebook.run("%observatory start second try adb.enabled=off  # it's noisy")
    assert first.status == "ok" and "adb" not in notebook.session.info["lenses"]
    assert "toy.odd" in notebook.run(f"{WARN}\n%observatory stop")
    assert notebook.run("toy.work()") == "" and not active.recorders
    assert (notebook.session.name, notebook.session.count()) == ("second try", 1)


def test_save_report_open_and_compare(notebook, tmp_path):
    notebook.run(WARN)
    for line in ('save "é/my run.obs"', "save run#2.obs", "report my report.html"):
        notebook.run(f"%observatory {line}")
    assert (tmp_path / "my report.html").exists() and toy.codes(observatory.open("run#2.obs")) == ["toy.odd"]
    assert "1 warning" in notebook.run("%observatory open é/my run.obs")
    for _ in range(2):
        notebook.run("%%observe other\ntoy.work()")
    notebook.run("with observatory.session('by hand') as mine: toy.work()")
    text = notebook.run("%observatory compare run#2.obs other mine")
    assert re.findall(r"; ([^:]+):", text) == ["notebook", "other (2)", "by hand"]
    assert "What differs" in notebook.shown[0]["text/html"]
    text = notebook.run("%observatory compare other 'other (2)' 'by hand'")
    assert re.findall(r"; ([^:]+):", text) == ["other", "other (2)", "by hand"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("pases", "Did you mean 'passes'?"),
        ("save", "needs a file name"),
        ("open gone.obs", "No such file"),
        ("open", "No earlier recording"),
        ("compare notebook", "needs two sessions"),
        ("compare notebook notebok", "Did you mean 'notebook'?"),
        ("start x adb.enabled=maybe", "true or false"),
        ("save 'unclosed", "No closing quotation"),
    ],
)
def test_a_mistake_is_a_usage_error_and_the_recording_goes_on(notebook, line, message):
    notebook.run(f"%observatory {line}", raises=UsageError)
    assert message in str(notebook.error) and notebook.session.status == "running"


def test_fix_says_so_where_the_cures_lens_is_off(notebook):
    notebook.run("%observatory start cures.enabled=false")
    notebook.run("%observatory fix", raises=UsageError)
    assert "switched off" in str(notebook.error)


def test_reload_and_unload(notebook):
    notebook.run("from tests.support.toy import work")
    first = notebook.session
    notebook.run("%reload_ext observatory")
    assert notebook.run("work()") == "observatory: no warnings"
    second = notebook.session
    notebook.run("%unload_ext observatory")
    assert (first.status, first.count(), second.status, second.count()) == ("ok", 0, "ok", 1)
    assert notebook.run("work()") == "" and type(notebook.names["work"]) is type(toy.alone)
    notebook.run("%observatory", raises=UsageError)
    notebook.run("%%observe\npass", raises=UsageError)
    notebook.run("%load_ext observatory")
    assert notebook.run("work()") == "observatory: no warnings"


def test_deleting_the_archive_breaks_no_later_cell(notebook, capsys):
    notebook.run("%observatory")
    notebook.session.path.unlink()
    assert [notebook.run("toy.work()") for _ in range(2)] == ["", ""]
    out, err = capsys.readouterr()
    assert err.count("Recording has stopped") == 1 and "Error in callback" not in out


PIPELINE = """
model = torch.nn.Linear(4, 4).eval()
made.append(weakref.ref(model))
edge = exir.to_edge(torch.export.export(model, models.example()))
models.load(edge.to_executorch()).execute(models.example())
del model, edge
"""


def test_a_pipeline_cell_that_is_run_again_and_again_holds_no_more(notebook, monkeypatch):
    # These lenses keep the newest pipelines. With less room they are full after a few runs.
    monkeypatch.setattr("observatory.pipeline.keeping.tracker._MOST_STAGES", 4)

    def held_after_a_run():
        assert "no warnings" in notebook.run(PIPELINE, cell="pipeline")
        gc.collect()
        kinds = Counter(map(type, gc.get_objects()))
        return sum(count for kind, count in kinds.items() if str(kind.__module__).startswith("observatory."))

    notebook.run(
        "import torch, weakref\nfrom executorch import exir\nfrom tests.support import models\nmade = []"
    )
    gc.freeze()  # Spares each collection the walk through torch.
    try:
        counts = [held_after_a_run() for _ in range(12)]
    finally:
        gc.unfreeze()
    assert max(counts[8:]) <= max(counts[4:8])
    assert [reference() for reference in notebook.names["made"][:-1]] == [None] * 11


def test_help_lists_the_commands_and_a_stage_stands_for_its_lens(notebook, capsys):
    notebook.run("%observatory help")
    assert {"compare", "passes,"} <= set(capsys.readouterr().out.split())
    assert "<observatory runtime;" in notebook.run("%observatory device")
