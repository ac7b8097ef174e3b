"""What stands under a cell, in which order, and whether later cells leave it true."""

import difflib
import json
import re
import zlib

from observatory.views.corrections import correction_html
from observatory.views.stderr import say_progress
from observatory.views.summary import static_summary

WARN = "toy.work({'code': 'toy.odd', 'title': 'Something odd'});"
EXPORT = "exported = torch.export.export(torch.nn.Dropout(){}, (torch.ones(2),))"


def titles(widget):
    [session] = json.loads(zlib.decompress(widget.outline))["sessions"]
    return [finding["title"] for finding in session["findings"] if finding["severity"] != "note"]


def test_a_finding_comes_before_the_traceback(notebook):
    notebook.run("toy.work(toy.fail(KeyError()))", raises=KeyError)
    finding, traceback = filter(None, notebook.outputs)
    assert "failed: KeyError" in finding["text/plain"] and "traceback" in traceback
    notebook.run("{}[0]", raises=KeyError)
    assert notebook.outputs == [{"traceback": True}]


def test_progress_is_one_bar_that_is_gone_when_the_cell_ends(notebook, capsys):
    notebook.names["say_progress"] = say_progress
    assert notebook.run("say_progress('trial <1>')\nsay_progress('trial 2')") == ""
    bars = [data["text/html"] for data in notebook.ever_shown if data]
    assert len(notebook.outputs) == 1 and len(bars) == 2
    assert "<progress" in bars[0] and "trial &lt;1&gt;" in bars[0]
    assert capsys.readouterr().err == ""
    say_progress("outside any cell")
    assert capsys.readouterr().err == "observatory: outside any cell\n"


def test_the_page_of_a_lens_stays_on_what_it_showed_and_is_saved_so(notebook):
    notebook.run("session = %observatory session\nempty = session.view('toy')")
    notebook.run("toy.work()", cell="first")
    notebook.run("page = session.view('toy')\npage")
    saved = notebook.shown[0]
    notebook.run(WARN, cell="second")
    notebook.run(WARN, cell="second")
    page = notebook.names["page"]
    assert titles(page) == [] and list(page.to_frame()["name"]) == ["work #1"]
    assert "work #1" in saved["text/html"] and "odd" not in saved["text/html"]
    assert list(notebook.names["empty"].to_frame()["name"]) == ["work #1"]

    page.refresh()
    assert titles(page) == ["Something odd"] and "Something odd" in saved["text/html"]


def test_a_page_follows_a_cell_that_is_corrected_and_run_again(notebook):
    notebook.run(WARN, cell="work")
    notebook.run("session = %observatory session\npage = session.view('toy')")
    notebook.run("toy.work()", cell="work")
    assert titles(notebook.names["page"]) == []


def test_the_explorer_stays_on_its_run_when_a_later_cell_replaces_that(notebook):
    notebook.run("import torch\n" + EXPORT.format(""), cell="faulty")
    notebook.run("session = %observatory session\nexplorer = session.view()\nexplorer")
    saved, explorer = notebook.shown[0], notebook.names["explorer"]
    [fault] = titles(explorer)
    records = len(explorer.to_frame())
    assert "no warnings any more" in notebook.run(EXPORT.format(".eval()"), cell="corrected")
    assert titles(explorer) == [fault] and len(explorer.to_frame()) == records
    assert "1 warning" in saved["text/html"] and "replaced" not in saved["text/html"]


def test_a_consequence_names_its_cause_and_is_not_told_as_new(notebook):
    notebook.run(WARN)
    effect = {"code": "other.bad", "title": "It is wrong", "record": 1, "caused_by": ["toy.odd"]}
    follows = "That is a result of this warning: Something odd."
    line, *rest = notebook.run(f"toy.work({effect});").splitlines()
    assert line.startswith("observatory: no new warnings") and rest == [f"It is wrong. {follows}"]
    assert follows in static_summary([notebook.session], lens="other")


def test_a_patch_shows_its_file_and_the_numbers_of_its_lines():
    before = [f"line {number}\n" for number in range(1, 31)]
    after = [line.replace("line 20", "<changed>") for line in before]
    html = correction_html(None, "".join(difflib.unified_diff(before, after, "a/net.py", "b/net.py")))
    rows = re.findall(r">(\d*)</span><span>(.*?)</span>", html)
    assert "<b>net.py</b>" in html
    assert rows[2:6] == [("19", " line 19"), ("20", "-line 20"), ("", "+&lt;changed&gt;"), ("21", " line 21")]
