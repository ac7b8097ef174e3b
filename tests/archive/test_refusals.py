import json
import os
import random
import sqlite3
import zlib

import pytest

import observatory
from observatory import ArchiveError
from observatory.archive import codec
from observatory.archive.database import Database
from observatory.views import text
from tests.support import toy


@pytest.fixture
def path(tmp_path):
    with toy.alone(tmp_path / "run.obs"):
        toy.work(lambda: toy.work({"numbers": list(range(2000))}))
        observatory.collect("note", {"text": "needle"})
    return tmp_path / "run.obs"


def read_all(path):
    return [
        (text.as_json([session]), [(it.data, it.log, it.error, it.site, it.graphs) for it in session.records])
        for session in observatory.open(path)
    ]


def refused(path, why, for_writing_too=True):
    before = path.read_bytes()
    with pytest.raises(ArchiveError, match=why) as caught:
        read_all(path)
    assert path.name in str(caught.value)
    if for_writing_too:
        with pytest.raises(ArchiveError, match=why):
            observatory.session("more", path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def sql(path, script):
    connection = sqlite3.connect(path)
    connection.executescript(script)
    connection.close()


@pytest.mark.parametrize(
    "content", [b"x", b"a,b\r\n1,2\r\n" * 100, b"PK\x03\x04" + bytes(508), b"\x80\x04N."]
)
def test_another_kind_of_file(path, content):
    path.write_bytes(content)
    refused(path, "not an observatory archive")


def test_another_programs_database(path):
    path.unlink()
    sql(path, "CREATE TABLE sessions (id)")
    refused(path, "not an observatory archive")


def test_what_is_no_file(tmp_path):
    (tmp_path / "empty").touch()
    os.mkfifo(tmp_path / "pipe")
    for name, why in {
        "gone": "No such file",
        ".": "a folder",
        "empty": "is empty",
        "pipe": "no regular",
    }.items():
        with pytest.raises(ArchiveError, match=why):
            observatory.open(tmp_path / name)
    assert not (tmp_path / "gone").exists()


def test_a_newer_format(path):
    sql(path, "PRAGMA user_version = 2")
    refused(path, "format 2, which is newer.*Upgrade")


def test_truncation_at_any_point(path):
    whole = path.read_bytes()
    for length in (20, 100, len(whole) - 1, *range(512, len(whole), 3584), *range(4096, len(whole), 4096)):
        path.write_bytes(whole[:length])
        refused(path, "is damaged")


def test_a_flipped_bit_is_refused_or_changes_nothing(path):
    whole, expected, chance = path.read_bytes(), read_all(path), random.Random(0)
    used = [index for index, byte in enumerate(whole) if byte]
    refusals = 0
    for index in chance.sample(used, 300):
        altered = bytearray(whole)
        altered[index] ^= 1 << chance.randrange(8)
        path.write_bytes(altered)
        try:
            assert read_all(path) == expected, index
        except ArchiveError:
            refusals += 1
        assert path.read_bytes() == altered
    assert refusals > 150


@pytest.mark.parametrize(
    ("script", "why"),
    [
        ("UPDATE records SET status = 'failed'", "row of its records was altered"),
        ("UPDATE sessions SET name = 'other'", "row of its sessions was altered"),
        ("UPDATE blobs SET packed = x'00'", "row of its blobs was altered"),
        ("DELETE FROM records WHERE id = 2", "records are missing"),
        ("DELETE FROM records WHERE id = 3", "records are missing"),
        ("DROP TABLE logs", "tables are not those"),
        ("CREATE TRIGGER t AFTER INSERT ON sessions BEGIN DELETE FROM records; END", "tables are not those"),
    ],
)
def test_an_edit(path, script, why):
    sql(path, script)
    refused(path, why, for_writing_too="id = 3" not in script)


def test_a_missing_blob(path):
    sql(path, "DELETE FROM blobs")
    refused(path, "blob .* is missing", for_writing_too=False)


def test_a_blob_that_inflates_past_the_limit(path):
    packer = zlib.compressobj(1)
    parts = [packer.compress(bytes(2**20)) for _ in range(codec.MAX_BLOB_BYTES // 2**20 + 1)]
    toy.forge(path, "blobs", "1", packed=b"".join(parts) + packer.flush())
    refused(path, "inflates past the limit of 256 MiB", for_writing_too=False)


def test_a_small_blob_of_millions_of_empty_lists(path):
    bomb = "[" + "[]," * 30_000_000 + "[]]"
    Database.for_writing(path).put("blobs", (codec.key_of(bomb), codec.deflate(bomb)))
    toy.forge(path, "records", "id = 1", body=json.dumps({"data_blob": codec.key_of(bomb)}))
    refused(path, "past the limit of 8,000,000 values", for_writing_too=False)


@pytest.mark.parametrize(
    ("table", "changes", "why"),
    [
        ("records", {"body": '{"data":' + "[" * 200 + "]" * 200 + "}"}, "nested more than 100 deep"),
        ("records", {"body": "[" * 200_000}, "nested more than 100 deep"),
        ("records", {"region": json.dumps(["r"] * 5000)}, "nested more than 100 deep"),
        ("records", {"parent": 1}, "nested in a loop"),
        ("records", {"region": "7"}, "no list of names"),
        ("records", {"body": "{"}, "not JSON"),
        ("records", {"body": "[]"}, "no JSON object"),
        ("records", {"body": '{"error":{"chain":[7]}}'}, "error has the wrong shape"),
        ("records", {"started_ns": "soon"}, "wrong type"),
        ("sessions", {"body": '{"lenses":["a"]}'}, "lenses has the wrong shape"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_rows_that_no_writer_makes(path, table, changes, why):
    toy.forge(path, table, "id = 1", **changes)
    refused(path, why, for_writing_too=False)


def test_a_graph_that_is_none(path):
    database = Database.for_writing(path)
    database.put("blobs", (key := codec.key_of("[1]"), codec.deflate("[1]")))
    toy.forge(path, "records", "id = 1", body=json.dumps({"graphs": {"forward": key}}))
    refused(path, "has not the shape of a graph", for_writing_too=False)


def test_records_nested_absurdly_deep(path):
    database = Database.for_writing(path)
    with database.transaction():
        for number in range(4, 2000):
            database.put("records", (1, number, number - 1, "toy", "toy", "ok", "deep", "[]", 0, 0, "{}"))
    refused(path, "more than 100 deep")
