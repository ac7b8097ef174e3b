"""What the search goes by: facts and keys, never our own words. And what it may conclude from a trial."""

import contextlib
import hashlib

import pytest
import torch
from executorch.exir import to_edge
from torch import nn

import observatory
from observatory.lens import Edit, Finding, SetArgument, isolated, pipeline_of, trial
from observatory.lenses.cures.inputs import holds_every_value
from tests.support import models
from tests.support.models import Apply, Net, alarms, example, load, mended_in_1_7
from tests.support.quantizing import noise, quantize, xnnpack_quantizer


def recording(path, **cures):
    return observatory.session("cures", path, {"cures": {"automatic": False, "trials": 2, **cures}})


def investigation_of(script, path, **cures):
    with recording(path, **cures) as session:
        torch.manual_seed(0)
        with contextlib.suppress(RuntimeError, ValueError):
            script()
        return session.fix().investigation


def in_train_mode():
    model = Net(nn.Dropout())
    to_edge(torch.export.export(model, example())).to_executorch()


def with_one_scale_for_all_weights():
    model, batches = nn.Sequential(nn.Linear(4, 8, bias=False), nn.ReLU()).eval(), noise(3, 4)
    model[0].weight.data[0] = -1000  # On these inputs, the ReLU hides the channel that sets the scale.
    batches = [(x.abs(),) for (x,) in batches]
    quantize(model, batches, xnnpack_quantizer(is_per_channel=False))


class Counting(nn.Module):
    def forward(self, x):
        return x + torch.ones(len(x), 1)


def with_a_size_fixed_in_silence():
    exported = torch.export.export(Counting(), example(), dynamic_shapes=({0: torch.export.Dim.AUTO(max=9)},))
    load(to_edge(exported).to_executorch()).execute([torch.ones(7, *example()[0].shape[1:])])


def scrambled(text):
    return hashlib.sha256(text.encode()).hexdigest()


def reword_everything(monkeypatch):
    checked = Finding.__post_init__

    def reworded(finding):
        checked(finding)
        for name in ("title", "detail", "fix"):
            object.__setattr__(finding, name, scrambled(getattr(finding, name)))

    monkeypatch.setattr(Finding, "__post_init__", reworded)
    kinds = [Edit]
    for kind in kinds:
        kinds += kind.__subclasses__()
        monkeypatch.setattr(kind, "__str__", lambda edit: "a change")


@pytest.mark.parametrize(
    "script", [in_train_mode, with_one_scale_for_all_weights, with_a_size_fixed_in_silence]
)
def test_other_words_lead_to_the_same_trials_and_the_same_cure(script, tmp_path, monkeypatch):
    plain = investigation_of(script, tmp_path / "plain.obs")
    reword_everything(monkeypatch)
    reworded = investigation_of(script, tmp_path / "reworded.obs")

    assert plain.cure and plain.cure.key == plain.trials[0].key, "the facts put the cure first"
    assert reworded.cure.proof.change == "a change" and reworded.cure.key == plain.cure.key
    assert [it.key for it in reworded.trials] == [it.key for it in plain.trials]


@pytest.mark.parametrize("named_by", ["key", "words"])
def test_where_eval_on_the_model_is_rejected_it_goes_on_a_copy(named_by, tmp_path):
    first = investigation_of(in_train_mode, tmp_path / "first.obs").cure
    assert "export(model.eval(), " in first.fix
    rejected = [first.key if named_by == "key" else first.proof.change]
    second = investigation_of(in_train_mode, tmp_path / "second.obs", rejected=rejected).cure
    assert "copy.deepcopy(model).eval()" in second.fix and second.key != first.key


@pytest.mark.parametrize(
    ("example_dtype", "call", "changed"),
    [
        (torch.int64, torch.rand(4), "torch.export.export"),
        (torch.int32, torch.arange(4), "torch.export.export"),
        (torch.float32, torch.arange(4) + 2**30, "torch.export.export"),
        (torch.int64, torch.arange(4, dtype=torch.int32), "execute"),
    ],
)
def test_a_call_is_never_cast_to_a_dtype_that_loses_its_values(example_dtype, call, changed, tmp_path):
    def script():
        given = torch.ones(4, dtype=example_dtype)
        exported = torch.export.export(Apply(lambda x: x * 2).eval(), (given,))
        method = load(to_edge(exported).to_executorch())
        method.execute([call])

    patch = investigation_of(script, tmp_path / "a.obs").cure.fix.partition("```")[2]
    assert [it for it in ("torch.export.export", "execute") if it in patch] == [changed]


def test_which_dtypes_hold_which_is_what_a_round_trip_shows():
    floats = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
    integers = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
    for narrow in (*floats, *integers):
        info = torch.finfo(narrow) if narrow in floats else torch.iinfo(narrow)
        hard = torch.tensor(
            [info.min, info.max, 1 + info.eps if narrow in floats else info.max - 1], dtype=narrow
        )
        for wide in {*floats, *integers} - {narrow}:
            assert holds_every_value(wide, narrow) == (hard.to(wide).tolist() == hard.tolist()), (
                wide,
                narrow,
            )


def test_calibrating_on_the_example_is_a_guess(tmp_path):
    def script():
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

        inputs = example()
        prepared = prepare_pt2e(torch.export.export(Net().eval(), inputs).module(), xnnpack_quantizer())
        convert_pt2e(prepared)

    cure = investigation_of(script, tmp_path / "a.obs", trials=1).cure
    assert "prepared(*inputs)" in cure.fix and "real inputs" in cure.supposes


@mended_in_1_7
def test_a_probe_that_dies_of_another_error_says_nothing(tmp_path):
    """With static shapes the second call is refused. That is no sign of the wrong remainder in the first."""

    def script():
        shapes = ({0: torch.export.Dim("rows", max=32)},)
        exported = torch.export.export(
            Apply(lambda x: x % 8).eval(), (torch.arange(12),), dynamic_shapes=shapes
        )
        method = load(to_edge(exported).to_executorch())
        for size in (12, 20):
            method.execute([torch.arange(size) - 9])

    with recording(tmp_path / "a.obs", automatic=True, trials=1) as session:
        script()
        [found] = alarms(session)
    assert [it.change for it in found.tried if "raises" in it.outcome] == ["static shapes"]
    assert "still there" not in found.detail


def test_a_program_with_sizes_from_data_can_be_lowered_by_one_trial_after_another(tmp_path):
    def work():
        lowering = pipeline.lowering
        yield trial(pipeline)
        yield trial(pipeline, [SetArgument(lowering, "constant_methods", {"answer": 42})])

    with recording(tmp_path / "a.obs") as session:
        exported = torch.export.export(Apply(lambda x: x[x[:, 0] > 0] * 2).eval(), example())
        models.to_xnnpack(exported).to_executorch()
        pipeline = pipeline_of(session)
        assert [verdict.failure for verdict in isolated(work, 120).results] == [None, None]


def test_an_unasked_search_stops_at_its_cpu_budget_and_fix_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr("time.process_time", lambda: 0.0)  # Half of the run's own time would allow more.
    with recording(tmp_path / "a.obs", automatic=True, cpu_seconds=0.001) as session:
        in_train_mode()
        assert session.findings
        [unasked] = session.find("investigation")
        assert not unasked.data["trials"] and unasked.data["stopped"]
        assert session.fix().investigation.cure


def test_no_later_stage_is_tried_for_a_model_that_is_random_by_itself(tmp_path):
    def script():
        to_edge(models.export(Apply(lambda x: nn.functional.dropout(x, 0.5)))).to_executorch()

    result = investigation_of(script, tmp_path / "a.obs")
    assert result.reproduced and not result.trials
