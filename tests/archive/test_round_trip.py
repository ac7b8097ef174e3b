import json
import math
import sqlite3
from dataclasses import dataclass

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import observatory
from observatory.archive import codec, writer
from observatory.lens import structure
from tests.support import toy
from tests.support.properties import seeded

any_text = st.text(st.characters(exclude_categories=()))
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | any_text,
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=20,
)


@seeded
@given(st.text(), values)
@example("large", ["a blob"] * 1000)
@example("odd", [math.nan, math.inf, -0.0, 2**80, "\0\udcff"])
def test_data_comes_back_as_it_went_in(tmp_path_factory, name, value):
    folder = tmp_path_factory.mktemp("trip")
    with toy.alone(folder / "a.obs") as session:
        observatory.collect(name, value)
    session.save(folder / "b.obs")
    for file in ("a.obs", "b.obs"):
        [record] = observatory.open(folder / file).records
        assert (record.name, json.dumps(record.data)) == (name, json.dumps(value))


@seeded
@given(st.lists(st.binary()))
@example([b"one\r\ntwo\r", b"\x1b[31mred\x1b[0m\n", b"\xff\xfe\x00", "é€".encode()])
def test_a_log_of_any_bytes_is_kept(tmp_path_factory, chunks):
    texts = [chunk.decode(errors="surrogateescape") for chunk in chunks]
    with toy.alone(tmp_path_factory.mktemp("log") / "a.obs") as session:
        step = session._lenses()["toy"].record(None, "noisy")
        for text in texts:
            step.log(text)
    expected = "".join(texts).encode(errors="backslashreplace").decode().replace("\0", "␀")
    assert observatory.open(session.path).records[0].log == expected


def test_a_long_log_keeps_its_head_and_tail(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "LOG_HEAD", 20)
    monkeypatch.setattr(writer, "LOG_TAIL", 20)
    with toy.alone(tmp_path / "a.obs") as session:
        step = session._lenses()["toy"].record(None, "noisy")
        for number in range(100):
            step.log(f"line {number:04}\n")
    log = session.records[0].log
    assert log.startswith("line 0000\nline 0001\n") and log.endswith("line 0098\nline 0099\n")
    assert "960 characters left out" in log


@pytest.mark.parametrize("limit", ["MAX_BLOB_BYTES", "MAX_VALUES"])
def test_data_too_large_to_read_back_is_left_out(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(codec, limit, 5000)
    with toy.alone(tmp_path / "a.obs"):
        record = observatory.collect("huge", [0] * 6000)
    assert "more than a record holds" in record.data["left out"]


def test_a_session_is_added_and_a_reused_name_is_numbered(tmp_path):
    path = tmp_path / "déjà vu #1?" / "my run 100%.obs"
    for count in (1, 2, 3):
        toy.recorded(path, *[None] * count, name="run")
    archive = observatory.open(path)
    assert [(it.name, it.count()) for it in archive] == [("run", 1), ("run (2)", 2), ("run (3)", 3)]
    assert archive["run (2)"] == archive[1] and archive.name == "run (3)"
    assert list(path.parent.iterdir()) == [path]
    with pytest.raises(observatory.ConfigError, match="Did you mean 'run'"):
        archive["rum"]


def test_equal_data_is_stored_once(tmp_path):
    toy.recorded(tmp_path / "a.obs", *[{"numbers": list(range(1000))}] * 5)
    with sqlite3.connect(tmp_path / "a.obs") as raw:
        assert raw.execute("SELECT count(*) FROM blobs").fetchone() == (2,)  # The other is the toy's views.


def test_a_copy_of_a_live_session_is_complete_and_claims_no_crash(tmp_path):
    with toy.alone(tmp_path / "a.obs") as session:
        toy.work({"code": "toy.odd"})
        copy = toy.work(lambda: session.save(tmp_path / "b.obs"))
        with pytest.raises(observatory.ObservatoryError, match="already in"):
            session.save(tmp_path / "a.obs")
    assert copy.status == "ok"
    assert toy.codes(copy) == ["toy.odd", "session.interrupted"]


@dataclass
class Inner:
    pair: tuple[int, str]


@dataclass
class Outer:
    by_name: dict[str, Inner]
    maybe: Inner | None = None


def test_dataclasses_are_rebuilt_and_unknown_keys_passed_over():
    stored = {"by_name": {"a": {"pair": [1, "x"], "later": 0}}, "maybe": {"pair": [2, "y"]}}
    assert structure(Outer, stored) == Outer({"a": Inner((1, "x"))}, Inner((2, "y")))
