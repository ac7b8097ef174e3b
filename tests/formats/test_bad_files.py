"""`inspect` refuses a foreign, damaged or oversized file by name, and never fails in another way."""

import contextlib
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

import observatory
from observatory import cli
from observatory.formats.files import read_files
from tests.formats.lookup import tables
from tests.support.properties import seeded


def test_an_etdump_too_large_to_read_is_refused(tmp_path):
    with (tmp_path / "huge.etdp").open("wb") as file:
        file.write(bytes(8) + b"ED00")
        file.truncate(2**32)
    with pytest.raises(observatory.ObservatoryError, match=r"an ETDump may have .* at most"):
        observatory.inspect(tmp_path / "huge.etdp")


def test_no_emptied_field_of_a_program_escapes_as_another_exception(made, tmp_path):
    data = (made[0] / "plain.pte").read_bytes()
    for at in (at for at in range(8, len(data), 4) if 0 < data[at] < 8):  # Most such bytes are lengths.
        (tmp_path / "bad.pte").write_bytes(data[:at] + b"\0" + data[at + 1 :])
        with contextlib.suppress(observatory.ObservatoryError):
            assert read_files([tmp_path / "bad.pte"], False).programs


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("empty.txt", b"", "it is empty"),
        ("notes.txt", b"Dear all,\nthe model is attached.\n", "it is text, but not"),
        ("photo.png", b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "it is not a .pte"),
        ("page.pte", b"<!DOCTYPE html>", "does not begin as a .pte"),
        ("lfs.pte", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("newer.pte", struct.pack("<I", 8) + b"ET13" + bytes(40), "'ET13'"),
        ("half.zip", b"PK\3\4" + bytes(40), "cut short or damaged"),
    ],
)
def test_a_foreign_file_is_refused_by_name_and_leaves_no_archive(name, content, cause, tmp_path, capsys):
    (tmp_path / name).write_bytes(content)
    assert cli.main(["inspect", str(tmp_path / name), "-o", str(tmp_path / "out.obs")]) == 2
    message = capsys.readouterr().err
    assert name in message and cause in message and not (tmp_path / "out.obs").exists()


@seeded
@given(st.sampled_from(["net.pte", "plain.ptd"]), st.floats(0, 0.99))
def test_a_file_that_is_cut_short_is_refused(made, name, share):
    data = (made[0] / name).read_bytes().rstrip(b"\0")
    (cut := made[0] / f"cut-{name}").write_bytes(data[: int(len(data) * share)])
    with pytest.raises(observatory.ObservatoryError, match="Cannot read"):
        read_files([cut], False)


@seeded
@given(
    st.sampled_from(["net.pte", "plain.pte", "plain.ptd"]),
    st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 255)), min_size=1, max_size=8),
)
def test_a_damaged_file_is_refused_or_shown(made, name, changes):
    data = bytearray((made[0] / name).read_bytes())
    for share, byte in changes:
        data[int(len(data) * share)] = byte
    (damaged := made[0] / f"damaged-{name}").write_bytes(data)
    try:
        session = observatory.inspect(damaged)
    except observatory.ObservatoryError as refusal:
        assert str(refusal).startswith(f"Cannot read {damaged}")
    else:
        assert tables(session) and all(it.code.startswith("files.") for it in session.findings)
        assert name.endswith(".ptd") or tables(session, "program")
