import subprocess
import sys

import pytest

from tests.support import adbd

linux = pytest.mark.skipif(sys.platform != "linux", reason="namespaces are Linux's")


@linux
def test_nothing_is_started_when_a_tool_is_missing(monkeypatch, tmp_path):
    monkeypatch.setattr(adbd, "TOOLS", (*adbd.TOOLS, "a-missing-tool"))
    with pytest.raises(adbd.Unconfined, match=r"a-missing-tool|x86_64"):
        adbd.ConfinedAdbd(tmp_path, tmp_path, tmp_path)
    assert not list(tmp_path.iterdir())


@linux
def test_the_last_check_refuses_outside_the_namespaces():
    argv = [sys.executable, "-I", adbd.__file__, *adbd.namespaces(), "/bin/true"]
    result = subprocess.run(argv, capture_output=True, text=True)
    assert result.returncode == 1 and "shares a network or PID namespace" in result.stderr


@pytest.mark.qnn
@pytest.mark.adbd
def test_adbds_shell_is_confined(real_adbd, tmp_path):
    def shell(script):
        return real_adbd.link.adb("shell", script, check=False)

    inner = shell("readlink /proc/self/ns/net /proc/self/ns/pid").stdout.split()
    assert len(inner) == 2 and not set(inner) & set(adbd.namespaces())
    assert "Seccomp:\t2" in shell("cat /proc/self/status").stdout
    assert shell(f"test -e {tmp_path}").returncode == 1
    assert shell("test -w /usr").returncode == 1
    assert shell("test -w /data/local/tmp").returncode == 0
