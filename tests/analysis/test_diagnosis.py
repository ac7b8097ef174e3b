import contextlib
import json
from pathlib import Path

import numpy
import pytest

import observatory
from observatory.lens import Finding, Where
from observatory.views import text
from tests.support import toy


def test_findings_come_by_severity_then_stage():
    session = toy.recorded(
        None,
        {"code": "toy.note", "severity": "note"},
        {"code": "toy.late", "stage": "device"},
        {"code": "toy.early", "stage": "export"},
        {"code": "toy.error", "severity": "error", "stage": "device"},
    )
    assert toy.codes(session) == ["toy.error", "toy.early", "toy.late", "toy.note"]


def test_a_cause_comes_before_its_consequence_only_on_the_same_pipeline():
    cause, effect = (
        {"code": "toy.cause"},
        {"code": "toy.effect", "severity": "error", "caused_by": "toy.cause"},
    )
    with toy.alone() as related:
        toy.work(lambda: toy.work(cause) and effect)
    assert toy.codes(related) == ["toy.cause", "toy.effect"]
    assert toy.codes(toy.recorded(None, cause, effect)) == ["toy.effect", "toy.cause"]


def test_a_repeated_finding_or_failure_is_told_once():
    with toy.alone() as session:
        for _ in range(3):
            toy.work({"code": "toy.again"})
        for _ in range(3):
            with contextlib.suppress(KeyError):
                toy.work(toy.fail(KeyError("same")))
    assert toy.codes(session) == ["session.call-failed", "toy.again"]
    assert session.findings[1].record == 3


def test_two_faults_of_one_code_at_one_place_are_both_told():
    session = toy.recorded(
        None, *({"code": "toy.lacks", "title": title} for title in ("No sort", "No cumsum"))
    )
    assert [finding.title for finding in session.findings] == ["No sort", "No cumsum"]


@pytest.mark.parametrize(
    ("error", "status", "codes"),
    [
        (ValueError("mine"), "failed", ["session.failed"]),
        (SystemExit(3), "failed", ["session.failed"]),
        (SystemExit(0), "ok", []),
        (KeyboardInterrupt(), "interrupted", []),
    ],
)
def test_an_ending_outside_any_call(error, status, codes):
    with pytest.raises(type(error)), toy.alone() as session:
        raise error
    assert (session.status, toy.codes(session)) == (status, codes)


def test_a_call_that_outlives_its_session_is_no_crash():
    session = toy.alone()
    toy.work(session.stop)
    assert [(it.severity, it.title) for it in session.findings] == [
        ("note", "The recording ended during `work #1`")
    ]


def test_a_finding_made_of_odd_types_is_still_json():
    class Loose(toy.ToyLens):
        def findings(self, session):
            yield Finding("toy.x", "note", "edge", "x", where=Where(file=Path("m.py"), line=numpy.int64(3)))

    [finding] = json.loads(json.dumps(text.as_json([toy.alone(None, Loose)])))["sessions"][0]["findings"]
    assert (finding["where"]["file"], finding["where"]["line"]) == ("m.py", 3)


@pytest.mark.parametrize(
    "fields", [{"severity": "fatal"}, {"stage": "runtime"}, {"record": 99}, {"where": "mix.1"}]
)
def test_a_malformed_finding_costs_only_its_lens(monkeypatch, fields):
    monkeypatch.setenv("OBSERVATORY_STRICT", "0")
    session = toy.recorded(None, {"code": "toy.good"}, {"code": "toy.bad", **fields})
    assert toy.codes(observatory.open(session.path)) == ["toy.good", "session.lens-failed"]
