"""A change, made in source as people write it. Each script really runs, so its call's place is Python's own."""

import os
import runpy
import subprocess
import sys
import textwrap
import types

import libcst as cst
import pytest

from observatory.patching import syntax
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
            path = tmp_path / (name if "." in name else f"{name}.py")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        for name in others:
            sys.modules.pop(name, None)
        runpy.run_path(str(tmp_path / "script.py"), {"lower": library.lower}, "__main__")
        site = CallSite("lower", ("inputs", "size"), library.places[-1])
        change = made if isinstance(made := rewrite(site), tuple) else (made,)
        [best, *_] = patches_for(change, Sources(frame.file for frame in site.place.frames))
        for name in others:
            sys.modules.pop(name, None)
        return {os.path.relpath(file.file): file.after for file in best.files}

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
        "import types\ns = types.SimpleNamespace(q=types.SimpleNamespace())\ns.q.group = 16\nlower([], s.q.group)\n",
        "def build(cfg):\n    lower([], int(cfg.get('size')))\nALL = {'q': dict(size=16)}\nbuild(ALL['q'])\n",
        "def settings():\n    return {'size': 16}\nlower([], **settings())\n",
        "class Job:\n    def __init__(self, n):\n        self.n = n\n    def run(self):\n        lower([], self.n)\n"
        "Job(16).run()\n",
        "def other():\n    size = 4\n    return size * size\nsize = 16\nlower([], size)\n",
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


@pytest.mark.parametrize(
    ("script", "old", "new"),
    [
        ("LOADER = {'size': 16}\ncfg = dict([('size', 16)])\nlower([], cfg['size'])\n", "cfg['size']", "32"),
        ("def other():\n    n = 16\nn = 4 * 4\nlower([], n)\n", "[], n)", "[], 32)"),
        ("A, B = {'size': 16}, {'size': 16}\nlower([A['size']], B['size'])\n", "16}\n", "32}\n"),
        ("N = 16\ndef build(n):\n    lower([], n)\nbuild(N)\nrows = [0] * N\n", "build(N)", "build(32)"),
        ("from knobs import GROUP as g\nGROUP = 16\nlower([g], g)\n", "], g)", "], 32)"),
    ],
)
def test_a_name_is_followed_by_its_scope_and_only_as_far_as_it_is_alone(patched, script, old, new):
    assert patched(script, size_32, knobs="GROUP = 16\n") == {"script.py": script.replace(old, new).encode()}


HELPER = "from __main__ import lower\ndef build(cfg):\n    lower([], size=cfg['size'])\n"


@pytest.mark.parametrize(
    ("name", "loading", "content"),
    [
        ("a.yaml", "yaml.safe_load", "# é\r\nsize:   4\r\nq:\r\n    size: 16  # why\r\n    on: [1,2]\r\n"),
        ("a.yml", "yaml.safe_load", "\ufeffq: {size: 16, other: 'x'}"),
        ("a.json", "json.load", '{\n\t"size" : 4,\n\t"q": {"size":16}\n}'),
        ("a.toml", "tomlkit.load", "size = 4\r\n\r\n[q]\r\nsize   = 16  # why\r\n"),
    ],
)
def test_a_value_is_changed_in_the_file_that_keeps_it(patched, name, loading, content):
    script = f"import json, tomlkit, yaml, helper\nhelper.build({loading}(open('{name}', 'rb'))['q'])\n"
    files = {name: content.encode(), "unused.yaml": "q: {size: 16}"}
    assert patched(script, size_32, helper=HELPER, **files) == {name: content.replace("16", "32").encode()}


HYDRA = """\
import sys, hydra, helper
sys.argv = ["script.py", "hydra.run.dir=out", "hydra/job_logging=none", "hydra/hydra_logging=none", {override}]
@hydra.main(config_path="conf", config_name="all", version_base=None)
def main(cfg):
    helper.build(cfg.q)
main()
"""
GROUPS = {
    "conf/all.yaml": "defaults:\n  - q: small\n  - _self_\n",
    "conf/q/small.yaml": "size: 16\n",
    "conf/q/other.yaml": "size: 16  # too\n",
}


@pytest.mark.parametrize(
    ("override", "changed"),
    [("", "conf/q/small.yaml"), ("'q=other'", "conf/q/other.yaml"), ("'++q.size=16'", "script.py")],
)
def test_a_hydra_setting_is_changed_where_hydra_takes_it_from(patched, monkeypatch, override, changed):
    monkeypatch.setattr("sys.argv", ["script.py"])
    files = {**GROUPS, "script.py": HYDRA.format(override=override)}
    new = patched(files["script.py"], size_32, helper=HELPER, **GROUPS)
    assert new == {changed: files[changed].replace("16", "32").encode()}


def test_an_override_on_the_users_own_command_line_is_told_and_no_file_is_changed(patched, monkeypatch):
    monkeypatch.setattr("sys.argv", ["script.py", "q.size=16"])
    with pytest.raises(Unpatchable, match=r"on the command line. Run it with `q.size=32`"):
        patched(HYDRA.format(override="*sys.argv[1:]"), size_32, helper=HELPER, **GROUPS)


def test_a_helpers_setting_is_never_replaced_by_a_constant(patched):
    with pytest.raises(Unpatchable, match=r"cfg\['size'\]` at .*helper.py:3 would overrule"):
        patched("import helper\nhelper.build(eval('{\"size\": 16}'))\n", size_32, helper=HELPER)


def test_each_step_of_a_chain_gets_a_name_and_a_line(patched):
    steps = [Snippet(f"$it.{name}()", result_name="plain") for name in ("strip", "lower")]
    files = patched(
        "plain = 'a'\n\n# Now.\nlower(plain)\n",
        lambda site: tuple(NewArgument(site, it, "inputs") for it in steps),
    )
    assert files["script.py"].decode().splitlines()[2:] == [
        "# Now.",
        "plain_2 = plain.strip()",
        "plain_3 = plain_2.lower()",
        "lower(plain_3)",
    ]


def test_a_step_that_may_not_run_stays_where_it_is(patched):
    step = Snippet("$it.strip()", result_name="plain")
    files = patched("[lower(it) for it in 'a']\n", lambda site: NewArgument(site, step, "inputs"))
    assert files == {"script.py": b"[lower(it.strip()) for it in 'a']\n"}


def test_a_tuple_that_is_written_out_is_not_unpacked(patched):
    files = patched(
        "lower((id, len))\n", lambda site: NewStatement(site, Snippet("print(*$inputs, $inputs[1])"))
    )
    assert files == {"script.py": b"print(id, len, len)\nlower((id, len))\n"}


def test_only_a_line_that_the_patch_made_too_long_is_wrapped(patched):
    untouched = "kept  =  [ " + "1, " * 50 + "]\r\n"
    script = f"{untouched}if kept:\r\n\tlower('{'a' * 60}')  # why\r\n"
    long = Snippet(f"'{'b' * 60}'")
    after = patched(script.encode(), lambda site: NewArgument(site, long, "size"))["script.py"].decode()
    arguments = f"\t\t'{'a' * 60}',\r\n\t\tsize={long.text},\r\n"
    assert after == f"{untouched}if kept:\r\n\tlower(\r\n{arguments}\t)  # why\r\n"


def test_a_form_feed_above_the_call_does_not_hide_it(patched):
    assert patched(b"\x0c\nlower([], 16)\n", size_32) == {"script.py": b"\x0c\nlower([], 32)\n"}


def test_git_applies_the_diff_of_a_file_with_a_byte_order_mark(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before, after = (f"import os\r\nsize = {size}".encode("utf-8-sig") for size in (16, 32))
    (tmp_path / "script.py").write_bytes(before)
    patch = FilePatch("script.py", "script.py", before, after, "utf-8-sig")
    subprocess.run(["git", "apply"], input=patch.diff_bytes(), check=True)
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


def test_a_new_import_joins_its_module_or_takes_its_place_in_order():
    old = "import torch\nfrom lib.a import x  # why\nfrom lib.c import z\nfrom other import o\n"
    new = ["from lib.a import W, x", "from lib.b import y", "import lib.kernels", "import copy"]
    assert syntax.with_preamble(cst.parse_module(old), new, []).code.splitlines() == [
        "import copy",
        "import torch",
        "from lib.a import W, x  # why",
        "from lib.b import y",
        "from lib.c import z",
        "import lib.kernels",
        "from other import o",
    ]
