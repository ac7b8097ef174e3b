"""Each earlier form is written here as its release wrote it. `tests/fixtures` has whole archives."""

import observatory
from observatory.recording.recorder import Recorder
from observatory.recording.steps import Step
from observatory.schema.ladder import Ladder
from observatory.views.source import record_views
from tests.support import toy


def test_a_count_of_a_cells_runs_becomes_what_the_cell_made_again(tmp_path, monkeypatch):
    with toy.alone(tmp_path / "run.obs") as session:
        for cell in (("first", 1), ("second", 2), ("first", 3), ("first", 3)):
            monkeypatch.setattr(Recorder, "cell", cell)
            observatory.collect("figures", {})
        session._recorder.note(cells={"first": 3})
    stored = session.path.read_bytes()

    header = observatory.open(session.path)[0]._reader.header().body
    assert header["redone"] == {"first": {"data": 3}} and "cells" not in header
    assert session.path.read_bytes() == stored


def test_what_an_early_ladder_left_unchecked_is_told_from_its_remarks(tmp_path):
    skipped = ["The edge program was not kept.", "Only the first output is shown."]
    early = {"method": "forward", "inputs": "the export example", "samples": 1, "skipped": skipped}
    with toy.alone(tmp_path / "run.obs") as session:
        for data in (early, {**early, "omissions": []}):
            Step(session._recorder, "accuracy", "edge", "ladder", "ladder", data).finish()
    first, second = (record.read(Ladder) for record in session.records)
    assert (first.omissions, second.omissions) == (skipped[:1], [])


def test_a_sensitivity_record_is_shown_as_it_was_and_a_damaged_one_as_raw_data(tmp_path):
    early = {"costs": [{"name": "head", "weights": 9.0, "activations": None, "both": 9.0}], "setting": "pass"}
    with toy.alone(tmp_path / "run.obs") as session:
        for data in (early, {"costs": [1]}):
            Step(session._recorder, "precision", "quantization", "sensitivity", "sensitivity", data).finish()
    whole, damaged = ([view.title for view in record_views(session, it.id)] for it in session.records)
    assert (whole, damaged) == (["Sensitivity", "Setting", "Data", "Record"], ["Data", "Record"])
