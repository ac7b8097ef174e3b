"""Setting up the Arm runner: only when asked, and with a reason where it cannot be."""

import argparse

import pytest

from observatory import ObservatoryError, testbed
from observatory.commands.script import Script
from observatory.pipeline.running import arm_kit
from observatory.testbed import arm_setup

pytestmark = pytest.mark.arm
emulated = pytest.mark.skipif(arm_kit.host_is_arm(), reason="an Arm host needs no emulator and no download")


@emulated
def test_the_missing_system_packages_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ObservatoryError, match=r"--arm: .*apt-get install qemu-user g\+\+-aarch64-linux-gnu"):
        Script("script.py", [], False).prepare(argparse.Namespace(qnn=False, arm=True))
    assert arm_setup.describe().startswith("unavailable: it needs qemu-aarch64 and aarch64-linux-gnu-g++")


@emulated
def test_a_failed_download_says_so_and_leaves_nothing(arm_runner, tmp_path, monkeypatch):
    assert arm_setup.describe().startswith("ready for cortex-a53, cortex-a76, cortex-a710")
    monkeypatch.setenv("OBSERVATORY_ARM_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    with pytest.raises(testbed.Unavailable, match=r"(?s)pip cannot download the aarch64 wheel.*No matching"):
        testbed.arm()
    assert not any((tmp_path / "cache").iterdir()) and arm_setup.describe().startswith("not set up")


def test_a_second_call_fetches_nothing(arm_runner, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    made = (arm_runner / "runner").stat().st_mtime_ns
    assert testbed.arm() == arm_runner and (arm_runner / "runner").stat().st_mtime_ns == made
