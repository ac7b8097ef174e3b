"""Watching adb's output changes nothing for the script that started it. adb is a shell script here."""

import multiprocessing
import os
import subprocess
import sys

import pytest

from tests.support import toy

RUN = ["shell", "./executor_runner"]
SAY = "echo I executorch:a.cpp:1]"
"""Only a logger's lines are stored."""


def said(*texts):
    return "".join(f"{SAY.removeprefix('echo ')} {text}\n" for text in texts)


@pytest.fixture
def adb(tmp_path):
    """`adb(script)` runs that for the user's command. It can wait for `open_gate` with `read _ < gate`."""

    def write(script):
        path = tmp_path / "adb"
        path.write_text(f'#!/bin/sh\n[ "$2" = {RUN[1]} ] || exit 0\ncd {tmp_path}\n{script}\n')
        path.chmod(0o755)
        return [str(path), *RUN]

    os.mkfifo(tmp_path / "gate")
    return write


def open_gate(folder):
    (folder / "gate").write_text("\n")


def test_a_fork_does_not_hold_the_pipe_open(adb, session, tmp_path):
    process = subprocess.Popen(adb(f"{SAY} one; read _ < gate; {SAY} two"), stdout=subprocess.PIPE)
    done = multiprocessing.get_context("fork").Event()
    child = multiprocessing.get_context("fork").Process(target=done.wait)
    child.start()
    try:
        open_gate(tmp_path)
        assert process.communicate(timeout=60)[0].decode() == said("one", "two")
    finally:
        done.set()
        child.join()
    assert session.find("inference")[0].log == said("one", "two")


def test_output_goes_on_after_the_script_has_ended(adb, tmp_path):
    command = adb("echo one; read _ < gate; echo two; echo three")
    (tmp_path / "job.py").write_text(f"import subprocess\nsubprocess.Popen({command})")
    arguments = [sys.executable, "-m", "observatory", "run", "job.py"]
    with subprocess.Popen(arguments, cwd=tmp_path, stdout=subprocess.PIPE, env=toy.environment()) as run:
        assert run.wait(60) == 0
        open_gate(tmp_path)
        assert run.stdout.read() == b"one\ntwo\nthree\n"


def test_a_background_child_is_not_waited_for_and_is_still_heard(adb, session, tmp_path, monkeypatch):
    monkeypatch.setattr("observatory.lenses.adb.relay._PATIENCE", None)  # Or a time-out would hide the fault.
    process = subprocess.Popen(adb(f"{SAY} one; (read _ < gate; {SAY} two) &"), stdout=subprocess.PIPE)
    assert process.wait() == 0 and session.find("inference")[0].log == said("one")
    open_gate(tmp_path)
    assert process.communicate()[0].decode() == said("one", "two")


def test_a_file_is_whole_as_soon_as_adb_has_ended(adb, session, tmp_path):
    with open(tmp_path / "out", "wb") as file:
        subprocess.run(adb(f"seq 200000; {SAY} oops >&2"), stdout=file, stderr=subprocess.STDOUT, check=True)
        assert (tmp_path / "out").read_text().split() == [*map(str, range(1, 200001)), *said("oops").split()]
    assert session.find("inference")[0].log == said("oops")


def test_adb_is_told_when_its_reader_has_gone(adb, session):
    with subprocess.Popen(adb("exec yes"), stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.wait(60) == -13


def test_a_secret_in_a_command_is_masked_in_its_output_too(adb, session):
    command = [*adb(f"{SAY} bad token $4; exit 1"), "--hfToken", "s3cr3t-value"]
    assert subprocess.run(command, capture_output=True).stdout.decode() == said("bad token s3cr3t-value")
    [record] = session.find("inference")
    assert record.log == said("bad token ***") and record.data["command"].endswith("--hfToken ***")
