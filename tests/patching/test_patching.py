"""A change, made in source as people write it. Each script really runs, so its call's place is Python's own."""

import runpy
import subprocess
import sys
import textwrap
import types

import pytest

from observatory.patching.patches import FilePatch
from observatory.patching.rewriting import patches_for
from observatory.patching.sources import Sources, Unpatchable
from observatory.pipeline.editing.changes import NewArgument, NewOrder, NewStatement, NoArgument
from observatory.pipeline.invocations import Snippet
from observatory.pipeline.places import CallSite, here

LIBRARY = "def make_it(group_size=16):\n    return lower(size=1, is_group_size=group_size)\n"


@pytest.fixture
def patched(tmp_path, monkeypatch):
    """Runs a script that calls `lower`, and gives each file's new content."""
    library = types.ModuleType("observatory.fake")
    exec("def lower(*args, **kwargs): places.append(here())", vars(library))
    vars(library).update(places=[], here=here)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def patch(script, rewrite, **others):
        files = {"script": script, **others}
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_bytes(
                text if isinstance(text, bytes) else textwrap.dedent(text).encode()
            )
        runpy.run_path(str(tmp_path / "script.py"), {"lower": library.lower}, "__main__")
        site = CallSite("lower", ("inputs", "size"), library.places[-1])
        [best, *_] = patches_for((rewrite(site),), Sources(frame.file for frame in site.place.frames))
        for name in others:
            sys.modules.pop(name, None)
        return {file.file.rpartition("/")[2]: file.after for file in best.files}

    return patch


def size_32(site):
    return NewArgument(site, Snippet("32"), "size", old=16)


@pytest.mark.parametrize(
    "script",
    [
        "lower([], 16)  # a comment\n",
        "café = 'é'; lower(café, size = 16)\n",
        "SIZE = 16\nprint(SIZE)\nlower([], size=SIZE)\n",
        "WIDTH, SIZE = 8, 16\nlower([WIDTH], SIZE)\n",
        "def build(size=16):\n    lower([], size=size)\nbuild()\n",
        "def build(n, size=4):\n    lower([], size=size)\nbuild(1, 16)\n",
        "CONFIG = {'group': 16}\nlower([], CONFIG['group'])\n",
        "import dataclasses\n@dataclasses.dataclass\nclass S:\n    group: int = 16\nlower([], S().group)\n",
        "import types\ns = types.SimpleNamespace(group=4)\ns.group = 16\nlower([], s.group)\n",
        "import argparse\np = argparse.ArgumentParser()\np.add_argument('--group-size', default=16)\n"
        "lower([], p.parse_args([]).group_size)\n",
    ],
)
def test_a_value_is_changed_where_it_was_set(patched, script):
    assert patched(script, size_32) == {"script.py": script.replace("16", "32").encode()}


def test_it_is_followed_into_another_file(patched):
    assert patched("from knobs import GROUP\nlower([], GROUP)\n", size_32, knobs="GROUP = 16\n") == {
        "knobs.py": b"GROUP = 32\n"
    }


def test_a_value_with_another_use_is_changed_at_the_call(patched):
    assert patched("N = 16\nlower([0] * N, N)\n", size_32) == {"script.py": b"N = 16\nlower([0] * N, 32)\n"}


def test_a_form_feed_above_the_call_does_not_hide_it(patched):
    assert patched(b"\x0c\nlower([], 16)\n", size_32) == {"script.py": b"\x0c\nlower([], 32)\n"}


def test_git_applies_the_diff_of_a_file_with_a_byte_order_mark(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before, after = (f"import os\r\nsize = {size}".encode("utf-8-sig") for size in (16, 32))
    (tmp_path / "script.py").write_bytes(before)
    patch = FilePatch("script.py", "script.py", before, after, "utf-8-sig")
    subprocess.run(["git", "apply"], input=patch.diff_bytes, check=True)
    assert (tmp_path / "script.py").read_bytes() == after


def test_line_ends_tabs_and_the_encoding_are_kept(patched):
    before = b"# coding: latin-1\r\nimport os\r\nif os:\r\n\tlower('\xe9')  # \xe9t\xe9\r\n"
    code = Snippet("print(math.pi)", ("import math", "import os"))
    after = before.replace(b"import os\r\n", b"import os\r\nimport math\r\n").replace(
        b"\tlower", b"\tprint(math.pi)\r\n\tlower"
    )
    assert patched(before, lambda site: NewStatement(site, code)) == {"script.py": after}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("lower([])\n", "lower([], size=32)\n"),
        ("lower(\n    [],  # none\n)\n", "lower(\n    [],  # none\n    size=32,\n)\n"),
        (
            "more = {'size': 1}\nlower([], **more)\n",
            "more = {'size': 1}\nlower([], **{**more, \"size\": 32})\n",
        ),
    ],
)
def test_a_new_argument_follows_the_calls_layout(patched, before, after):
    assert patched(before, lambda site: NewArgument(site, Snippet("32"), "size")) == {
        "script.py": after.encode()
    }


@pytest.mark.parametrize(
    ("rewrite", "after"),
    [
        (lambda site: NewArgument(site, Snippet("$it.real"), "inputs", 1), "given = [a, (a + 1).real, 3]"),
        (lambda site: NewOrder(site, Snippet(""), "inputs", (2, 0, 1)), "given = [3, a, a + 1]"),
        (lambda site: NoArgument(site, Snippet(""), "inputs", 2), "given = [a, a + 1]"),
    ],
)
def test_members_are_changed_where_they_are_written_out(patched, rewrite, after):
    assert patched("a = 1\ngiven = [a, a + 1, 3]\nlower(given)\n", rewrite) == {
        "script.py": f"a = 1\n{after}\nlower(given)\n".encode()
    }


def test_a_library_is_given_its_own_argument_and_is_never_patched(patched, tmp_path, monkeypatch):
    (home := tmp_path / "site-packages").mkdir()
    (home / "wrapping.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(home)
    script = "import wrapping\nwrapping.lower = lower\nwrapping.make_it()\n"
    files = patched(script, lambda site: NewArgument(site, Snippet("32"), "is_group_size"))
    assert files == {"script.py": script.replace("make_it()", "make_it(group_size=32)").encode()}
    with pytest.raises(Unpatchable, match="inside `make_it`"):
        patched(script, size_32)
