"""What is handed to a colleague or a coding assistant."""

import re
import runpy

import pytest
import torch
from torch import nn

import observatory
from observatory import cli
from observatory.views.markdown import session_markdown
from observatory.views.source import ViewSource
from tests.support.models import mended_in_1_7

_TWO_PAGES = 8000


def test_markdown_has_the_source_the_stages_and_the_layers(record_case):
    text = session_markdown(observatory.open(record_case("leaf_disease"))[-1])
    assert re.search(r"^> +19 +return x \+ self.conv\(torch.relu\(self.norm\(x\)\)\)$", text, re.MULTILINE)
    assert re.search(r"^exported +exact +exact\nquantized +-\d", text, re.MULTILINE)
    assert "The layers that stand out" in text and "observatory prove" in text and len(text) < _TWO_PAGES


def test_markdown_of_a_run_with_no_finding_still_has_the_layers(record_case):
    text = session_markdown(observatory.open(record_case("ok_xnnpack_int8_conv"))[-1])
    assert "no findings" in text and "The layers that stand out" in text


@mended_in_1_7
def test_the_copy_of_a_finding_has_its_consequence_and_the_backends_words(record_case):
    outline = ViewSource([observatory.open(record_case("signature_match"))[-1]]).outline()
    text = outline["sessions"][0]["findings"][0]["markdown"]
    wanted = (
        "`strokes` is called twice",
        "As a result: Loading",
        "self.strokes(presented)",
        "[XNNCompiler.cpp",
    )
    assert [part for part in wanted if part not in text] == [] and len(text) < _TWO_PAGES


class Careless(nn.Module):
    def forward(self, x):
        self.log(token="s3cr3t-value", prompt="the patient -> called Ada")
        return torch.einsum("i j -> j i", nn.functional.dropout(x))

    def log(self, **what):
        pass


def test_the_source_in_an_archive_has_no_secret_and_no_prompt(tmp_path):
    with observatory.session("careless", tmp_path / "a.obs") as session:
        torch.export.export(Careless(), (torch.ones(2, 2),))
    text = session_markdown(session)
    assert 'self.log(token="***", prompt="...")' in text and '"i j -> j i"' in text
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("a.obs*"))
    assert b"self.log(" in stored and b"s3cr3t" not in stored and b"Ada" not in stored


@pytest.mark.parametrize(
    "call",
    [
        'ask("Where does Ada live?", "gpu")',
        "ask('Ada\\'s home is', 'gpu')",
        'ask("Ada -> Lovelace Ada", "gpu")',
        'ask("""Dear Ada,\nhello""", "gpu")',
    ],
)
def test_a_traceback_in_an_archive_has_no_prompt(tmp_path, call):
    (script := tmp_path / "chat.py").write_text(f"def ask(*_):\n    raise KeyError('out')\n{call}\n")
    with pytest.raises(KeyError), observatory.session("chat", tmp_path / "a.obs") as session:
        runpy.run_path(str(script))
    traceback = session.error.traceback()
    assert 'ask("..."' in traceback and "KeyError('out')" in traceback and "Ada" not in traceback


def test_a_healthy_run_stores_no_source(session):
    torch.export.export(nn.Linear(2, 2), (torch.ones(2, 2),))
    assert session.findings == [] and "excerpts" not in session._reader.header().body


def test_every_command_in_the_skill_is_one_that_the_parser_takes(capsys):
    assert cli.main(["skill"]) == 0
    text = capsys.readouterr().out
    commands = re.findall(r"(?:^ +|`)observatory ([^`#\n]+)", text, re.MULTILINE)
    assert text.startswith("---\nname: observatory\n") and len(commands) > 8
    for command in commands:
        assert cli._parser().parse_args(command.split()).command
