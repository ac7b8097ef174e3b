import os
import platform
import subprocess
import sys

import pytest

from observatory import testbed
from observatory.recording import worker
from observatory.testbed import qnn_sdk

LOAD_BY_NAME = """
import ctypes, os
from observatory import testbed
sdk = testbed.qnn()
assert testbed.qnn() == sdk and os.environ["QNN_SDK_ROOT"] == str(sdk)
ctypes.CDLL("libQnnHtp.so")
print(sdk)
"""


@pytest.mark.qnn
def test_a_process_with_no_settings_can_load_qnn(tmp_path):
    bare = {k: v for k, v in os.environ.items() if k not in ("QNN_SDK_ROOT", "LD_LIBRARY_PATH")}
    bare["XDG_CACHE_HOME"] = str(tmp_path)
    result = subprocess.run([sys.executable, "-c", LOAD_BY_NAME], env=bare, capture_output=True, text=True)
    assert str(tmp_path / "observatory") in result.stdout, result.stderr


@pytest.mark.qnn
def test_a_confined_worker_can_load_qnn_through_the_sdk_of_a_simulated_device():
    from executorch.backends.qualcomm.utils.check_qnn_version import get_sdk_build_id

    outside = get_sdk_build_id()
    with testbed.device():
        outcome = worker.confined(lambda: [get_sdk_build_id()], 60)
    assert outcome.results == [outside], outcome.log


def test_the_users_own_sdk_is_left_alone(monkeypatch, tmp_path):
    monkeypatch.setenv("QNN_SDK_ROOT", str(tmp_path))
    assert testbed.qnn() == tmp_path
    assert not list(tmp_path.iterdir())
    monkeypatch.setenv("QNN_SDK_ROOT", str(tmp_path / "gone"))
    assert "not a folder" in qnn_sdk.describe()


def test_another_platform_is_told_why_not(monkeypatch):
    monkeypatch.delenv("QNN_SDK_ROOT", raising=False)
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    with pytest.raises(testbed.Unavailable, match="Darwin"):
        testbed.device()
    assert qnn_sdk.describe().startswith("unavailable")
