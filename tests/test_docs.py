import dataclasses
import re
from pathlib import Path

import pytest

from observatory.recording import catalog

ROOT = Path(__file__).parent.parent
BUILT_IN = [path.stem for path in (ROOT / "lenses").iterdir() if path.stem in catalog.names()]


def codes_in(source, prefix):
    files = [source] if source.is_file() else source.rglob("*.py")
    text = "".join(file.read_text() for file in files)
    return set(re.findall(rf'"({prefix}\.[a-z0-9-]+)"', text)) - NOT_CODES


NOT_CODES = {"adb.exe", "adb.execute", "runtime.execute", "capture.dynamic", "adb.link", "adb.qnn", "adb.run"}


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_lens_page_has_every_code_and_config_key(name):
    page = (ROOT / f"docs/lenses/{name}.md").read_text()
    source = next((ROOT / "lenses").glob(f"{name}*"))
    config = catalog.load(name).Config
    wanted = codes_in(source, name) | {field.name for field in (dataclasses.fields(config) if config else ())}
    assert [each for each in wanted if f"`{each}`" not in page] == []
    assert f"(lenses/{name}.md)" in (ROOT / "docs/findings.md").read_text()


def test_the_cores_own_codes_are_documented():
    page = (ROOT / "docs/findings.md").read_text()
    codes = codes_in(ROOT / "observatory/analysis", "session")
    assert codes and [code for code in codes if f"`{code}`" not in page] == []


def test_every_link_between_pages_leads_somewhere():
    pages = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_every_command_flag_magic_and_function_is_in_its_reference():
    commands, api = ((ROOT / f"docs/{name}.md").read_text() for name in ("command-line", "api"))
    missing = []
    for line in (ROOT / "tests/public_api.txt").read_text().splitlines():
        if flag := re.fullmatch(r"\$ observatory (?:\w+ )?([\w-]+)", line):
            missing += [line] * (flag[1] not in commands)
        elif name := re.match(
            r"%observatory \w+|observatory\.(?:Session\.|Finding\.)?([a-z]\w*)(?:\(|$)", line
        ):
            missing += [line] * ((name[1] or name[0]) not in api)
    assert missing == []
