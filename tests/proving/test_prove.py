"""`observatory prove`, on patches whose verdict is known from what they do."""

import difflib
import json
import subprocess

import pytest

from observatory.commands.revisions import from_a_diff
from tests.support import processes

SCRIPT = """\
import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.drop, self.gain = torch.nn.Linear(4, 4), torch.nn.Dropout(0.3), 1.0

    def reset(self):
        self.gain = 1.0

    def forward(self, x, ids):
        h = self.drop(self.fc(x)) * self.gain
        norm = x.abs().sum()
        if norm > 0:
            h = h / norm
        return h + (ids // 3).sum()


model = Net().eval()
x, ids = torch.randn(2, 4), torch.tensor([4, 9, 2])
rows = torch.export.Dim("rows", max=32)
exported = torch.export.export(model, (x, ids), dynamic_shapes=({0: rows}, None))
program = Runtime.get().load_program(to_edge_transform_and_lower(exported).to_executorch().buffer)
[y] = program.load_method("forward").execute([x, ids])
assert torch.allclose(y, model(x, ids), atol=1e-4)
"""
BRANCH = "        if norm > 0:\n            h = h / norm\n"
RIGHT = SCRIPT.replace(BRANCH, "        h = h / torch.where(norm > 0, norm, 1)\n")
WRAPPER = """

class Swapped(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, ids, x):
        return self.inner(x, ids)


model = """


def diff_of(before, after, name="export.py"):
    return "".join(
        difflib.unified_diff(before.splitlines(True), after.splitlines(True), f"a/{name}", f"b/{name}")
    )


def prove(folder, after, *options, before=SCRIPT):
    assert after != before
    (folder / "export.py").write_text(before)
    (folder / "change.diff").write_text(diff_of(before, after))
    run = processes.warm("prove", "--json", "--patch", "change.diff", *options, "export.py", cwd=folder)
    assert (folder / "export.py").read_text() == before
    verdict = json.loads(run.stdout[run.stdout.index("{\n") :])
    assert run.returncode == (verdict["verdict"] != "proved")
    return verdict


def changed(source, *pairs):
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    return source


def test_a_right_patch_of_a_model_with_random_weights_is_proved(tmp_path, kind):
    verdict = prove(tmp_path, RIGHT)
    assert (verdict["verdict"], verdict["runner"], verdict["price"]) == ("proved", "the host runtime", [])
    assert verdict["inputs"] > 20 and [it["holds"] for it in verdict["answers"]] == [True] * 4
    assert verdict["figures"][0] == {"name": "Outcome", "before": "`export` fails", "after": "runs"}


@pytest.mark.parametrize(
    ("pairs", "reason"),
    [
        (("torch.where(norm > 0, norm, 1)", "norm"), "Given zeros"),
        (("torch.where(norm > 0, norm, 1)", "norm.clamp(min=0.01)"), "times as large"),
        (("(ids // 3).sum()", "(ids / 3).trunc().sum()"), "negative integers"),
        (("h / torch.where(norm > 0, norm, 1)", "torch.where(norm > 0, h / norm, h)"), "NaN or infinite"),
        (("self.drop(self.fc(x))", "self.fc(x)"), "In train mode"),
        (("self.drop(self.fc(x))", "self.drop(self.fc(x.detach()))"), "the gradient of an input"),
        (("(ids // 3)", "(ids.clamp(max=10**6) // 3)"), "integers from 16,777,217 on"),
        (("        self.gain = 1.0\n", "        self.gain = 0.0\n"), "After `Net.reset`"),
        (("max=32", "max=8"), "takes at most 8"),
        ((", dynamic_shapes=({0: rows}, None)", ""), "takes only the size 2"),
        (("atol=1e-4", "atol=1"), "own check"),
        (("[y] =", "model.fc.bias.data.zero_()\n[y] ="), "fails at"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_patch_that_is_right_on_the_example_alone_is_refuted(tmp_path, pairs, reason):
    verdict = prove(tmp_path, changed(RIGHT, *pairs))
    assert verdict["verdict"] == "refuted" and reason in str(verdict["answers"]), verdict["reason"]


def test_a_model_that_now_overwrites_its_input_is_refuted(tmp_path):
    before = "import torch\ntorch.export.export(torch.nn.ReLU(), (torch.randn(8),))\n"
    assert (
        "overwrites its input"
        in prove(tmp_path, changed(before, "ReLU()", "ReLU(True)"), before=before)["reason"]
    )


def test_a_model_that_dealt_with_infinity_must_still(tmp_path):
    before = changed(
        RIGHT, "        h = self.drop", "        x = x.nan_to_num(0, 0, 0)\n        h = self.drop"
    )
    after = changed(before, "x.nan_to_num(0, 0, 0)", "torch.where(x.isnan(), 0, x)")
    assert "one value of inf" in prove(tmp_path, after, before=before)["reason"]


def test_a_refutation_has_the_input_and_both_results(tmp_path):
    found = prove(tmp_path, changed(RIGHT, "torch.where(norm > 0, norm, 1)", "norm"))["counterexample"]
    assert found["inputs"] == ["float32 [2, 4]: 0, 0, 0, 0, 0, 0, 0, 0", "int64 [3]: 4, 9, 2"]
    assert "inf" in found["after"] and "inf" not in found["before"]


def test_it_follows_a_wrapper_that_reorders_the_inputs_and_tells_a_renamed_layer(tmp_path):
    after = changed(RIGHT, "\n\nmodel = ", WRAPPER, "self.fc", "self.mix", "([x, ids])", "([ids, x])")
    after = changed(
        after, "(model, (x, ids),", "(Swapped(model), (ids, x),", "({0: rows}, None)", "(None, {0: rows})"
    )
    verdict = prove(tmp_path, after)
    assert verdict["verdict"] == "proved" and "`fc.weight` and `fc.bias` are renamed" in verdict["price"][0]


def test_other_outputs_are_unsettled_unless_the_users_check_passes_on_the_patched_files(tmp_path, kind):
    after = changed(RIGHT, "return h + (ids // 3).sum()", "return (h + (ids // 3).sum()).flatten()")
    if kind.value == "deny":
        assert "no overlay" in str(prove(tmp_path, after, "--check", "true")["answers"])
        return
    assert "--check" in prove(tmp_path, after)["reason"]
    assert prove(tmp_path, after, "--check", "grep -q flatten export.py")["verdict"] == "proved"
    assert prove(tmp_path, after, "--check", "grep -q squeeze export.py")["verdict"] == "refuted"


def test_a_changed_line_that_never_runs_is_not_vouched_for(tmp_path):
    before = f"{SCRIPT}\n\ndef train():\n    return 1\n"
    verdict = prove(tmp_path, f"{RIGHT}\n\ndef train():\n    return 2\n", before=before)
    assert verdict["verdict"] == "unsettled" and "export.py:31 never ran" in verdict["reason"]


def test_a_line_may_be_removed_only_where_the_proof_gets_to(tmp_path):
    before = (
        "import torch\n"
        "class Net(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        x = x.clone()\n"
        "        return x * 2\n"
        "    def generate(self, x, steps):\n"
        "        x = x / steps\n"
        "        return self(x)\n"
        "torch.export.export(Net(), (torch.randn(2),))\n"
    )
    assert (
        prove(tmp_path, changed(before, "        x = x.clone()\n", ""), before=before)["verdict"] == "proved"
    )
    verdict = prove(tmp_path, changed(before, "        x = x / steps\n", ""), before=before)
    assert verdict["verdict"] == "unsettled" and "export.py:7 never ran" in verdict["reason"]


def test_what_the_failing_script_never_reached_may_not_be_dropped(tmp_path):
    after = RIGHT[: RIGHT.index("[y] =")]
    before = SCRIPT[: SCRIPT.index("assert ")]
    assert "a run of its program" in prove(tmp_path, after, before=before)["reason"]


def test_a_bound_may_be_chosen_where_the_user_gave_none(tmp_path):
    before = changed(SCRIPT, ", max=32", "")
    assert prove(tmp_path, changed(RIGHT, "max=32", "max=4"), before=before)["verdict"] == "proved"


def test_state_that_differs_only_after_many_calls_is_refuted(tmp_path):
    before = (
        "import torch\n"
        "class Counter(torch.nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.register_buffer('calls', torch.zeros(1))\n"
        "    def forward(self, x):\n"
        "        return x * self.calls.add_(1)\n"
        "torch.export.export(Counter(), (torch.ones(2),))\n"
    )
    assert (
        "at call 50"
        in prove(tmp_path, changed(before, "add_(1)", "add_(1).remainder(50)"), before=before)["reason"]
    )


def test_a_custom_operator_whose_shape_function_runs_only_in_export_is_proved(tmp_path):
    before = (
        "import torch\n"
        "@torch.library.custom_op('proof::twice', mutates_args=())\n"
        "def twice(x: torch.Tensor) -> torch.Tensor:\n"
        "    return x * 2\n"
        "class Net(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        return twice(x)\n"
        "torch.export.export(Net(), (torch.ones(2),), strict=True)\n"
    )
    fake = "@twice.register_fake\ndef _(x):\n    return torch.empty_like(x)\nclass Net"
    assert prove(tmp_path, changed(before, "class Net", fake), before=before)["verdict"] == "proved"


def test_a_table_may_be_quantized_by_hand_at_a_price(tmp_path):
    before = (
        "import torch\nmodel = torch.nn.Embedding(99, 64)\ntorch.export.export(model, (torch.arange(8),))\n"
    )
    rounded = (
        "class Rounded(torch.nn.Module):\n"
        "    def __init__(self, table):\n"
        "        super().__init__()\n"
        "        self.register_buffer('codes', (table.weight * 25).round().to(torch.int8))\n"
        "    def forward(self, ids):\n"
        "        return torch.nn.functional.embedding(ids, self.codes) / 25\n"
        "torch.export.export(Rounded(model)"
    )
    after = changed(before, "torch.export.export(model", rounded)
    verdict = prove(tmp_path, after, before=before)
    assert verdict["verdict"] == "proved" and "fewer bits" in verdict["price"][0]
    assert prove(tmp_path, changed(after, "/ 25", "/ 22"), before=before)["verdict"] == "refuted"


def test_weights_may_be_rebalanced_in_a_copy_and_not_in_the_users_model(tmp_path):
    before = (
        "import copy, torch\n"
        "model = torch.nn.Sequential(*(torch.nn.Linear(4, 4, bias=False) for _ in range(2)))\n"
        "torch.export.export(model, (torch.randn(1, 4),))\n"
    )
    rebalanced = "model[0].weight.data *= 4\nmodel[1].weight.data /= 4\ntorch.export"
    in_place = prove(tmp_path, changed(before, "torch.export.export", f"{rebalanced}.export"), before=before)
    assert in_place["verdict"] == "refuted" and "copy.deepcopy" in in_place["reason"]
    on_a_copy = changed(before, "torch.export.export", f"model = copy.deepcopy(model)\n{rebalanced}.export")
    assert prove(tmp_path, on_a_copy, before=before)["verdict"] == "proved"


def test_a_model_that_was_written_for_one_row_may_learn_to_take_more(tmp_path):
    before = (
        "import torch\n"
        "class First(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        return x[0].sum()[None]\n"
        "torch.export.export(First(), (torch.randn(1, 4),))\n"
    )
    assert (
        prove(tmp_path, changed(before, "x[0].sum()[None]", "x.sum(1)"), before=before)["verdict"] == "proved"
    )


def test_a_plain_diff_may_change_several_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("one.py", "two.py"):
        (tmp_path / name).write_text("a = 1\n")
    diffs = (diff_of("a = 1\n", "a = 2\n", name) for name in ("one.py", "two.py"))
    (tmp_path / "change.diff").write_text("".join(diffs))
    assert list(from_a_diff(tmp_path / "change.diff", tmp_path)[1].values()) == [b"a = 2\n"] * 2


def test_a_model_that_rounds_badly_may_be_made_to_round_better(tmp_path):
    before = (
        "import torch\n"
        "class Trend(torch.nn.GroupNorm):\n"
        "    def forward(self, x):\n"
        "        return super().forward(x)\n"
        "torch.export.export(Trend(2, 2), (101325 + 20 * torch.randn(1, 2, 256),))\n"
    )
    after = changed(before, "forward(x)", "forward(x - x.mean(-1, keepdim=True))")
    assert prove(tmp_path, after, before=before)["verdict"] == "proved"


def test_a_patch_that_leaves_the_fault_is_refuted(tmp_path):
    assert "fails at" in prove(tmp_path, changed(SCRIPT, "norm > 0", "0 < norm"))["reason"]


def git(folder, *arguments):
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    subprocess.run(["git", *author, *arguments], cwd=folder, check=True, capture_output=True)


def test_the_working_tree_is_judged_against_a_revision(tmp_path):
    (script := tmp_path / "tools/export.py").parent.mkdir()
    script.write_text(SCRIPT)
    for command in (["init"], ["add", "."], ["commit", "-m", "Export"]):
        git(tmp_path, *command)
    unchanged = processes.warm("prove", "tools/export.py", cwd=tmp_path)
    assert unchanged.returncode == 2 and "No tracked file differs from HEAD" in unchanged.stdout
    script.write_text(RIGHT)
    git(tmp_path, "commit", "-am", "Mend")
    run = processes.warm("prove", "--against", "HEAD~1", "export.py", cwd=script.parent)
    assert run.returncode == 0 and "Proved." in run.stdout and script.read_text() == RIGHT


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--patch", "missing.diff"], "Cannot open missing.diff"),
        (["--patch", "export.py"], "does not apply"),
        (["--patch", "stale.diff"], "does not apply"),
        ([], "is in no git repository"),
    ],
)
def test_a_bad_argument_is_named_before_anything_runs(tmp_path, options, message):
    (tmp_path / "export.py").write_text("raise SystemExit('it ran')\n")
    (tmp_path / "stale.diff").write_text(diff_of("a\nb\n", "a\nc\n"))
    run = processes.warm("prove", *options, "export.py", cwd=tmp_path)
    assert run.returncode == 2 and message in run.stdout and len(run.stdout.splitlines()) == 1


@pytest.mark.parametrize(
    "saved",
    [
        lambda diff: diff.replace("\n", "\r\n"),
        lambda diff: diff.rstrip("\n"),
        lambda diff: f"Here is the fix.\n\n{diff}",
        lambda diff: diff.replace("a/export", "export").replace("b/export", "export"),
        lambda diff: diff.replace("-1,3 +1,3", "-1,7 +1,9"),
    ],
    ids=["crlf", "no last line end", "a heading", "no prefixes", "wrong counts"],
)
def test_a_diff_reads_the_same_however_it_was_saved_and_whether_or_not_it_is_applied(
    tmp_path, monkeypatch, saved
):
    monkeypatch.chdir(tmp_path)
    before, after = "a = 1\nb = 2\nc = 3\n", "a = 1\nb = 5\nc = 3\n"
    (diff := tmp_path / "change.diff").write_bytes(saved(diff_of(before, after)).encode())
    for present in (before, after):
        (script := tmp_path / "export.py").write_text(present)
        old, new = (it[str(script)].decode().replace("\r", "") for it in from_a_diff(diff, tmp_path))
        assert (old, new) == (before, after)


def test_a_number_among_the_arguments_may_not_be_ignored(tmp_path):
    before = (
        "import torch\n"
        "class Scaled(torch.nn.Module):\n"
        "    def forward(self, x, gain):\n"
        "        return x * gain\n"
        "torch.export.export(Scaled(), (torch.randn(4), 0.5))\n"
    )
    assert (
        "the number 2 as input 1"
        in prove(tmp_path, changed(before, "* gain", "/ 2"), before=before)["reason"]
    )
    assert prove(tmp_path, changed(before, "x * gain", "gain * x"), before=before)["verdict"] == "proved"
