"""Each earlier form is written here as its release wrote it. `tests/fixtures` has whole archives."""

import observatory
from observatory.recording.recorder import Recorder
from observatory.recording.steps import Step
from observatory.schema.ladder import Ladder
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
