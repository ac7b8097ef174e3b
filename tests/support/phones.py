"""The `phone` fixture runs a test on the simulated device, and again behind a real adbd."""

import os
import threading

import pytest

from observatory.testbed import Device, Unavailable, qnn
from observatory.testbed import phone as programs
from tests.support import adbd
from tests.support.models import EXECUTORCH

HAS_A_BRIDGE = EXECUTORCH >= (1, 7)
"""`SimpleADB` is then `Device`, whose callback is given only text, and only after a success."""


class AdbdDevice(Device):
    """The real client, transport and shell. Only the runner and Android's own tools are stand-ins."""

    _skew = 0.0  # `date` is the real one.

    def __init__(self):
        adbd.check_machine()
        super().__init__(serial=adbd.SERIAL)

    def _plug_in(self):
        phone = self._phone
        for name in ("dmesg", "dumpsys", "getprop", "logcat"):
            self._write_program(phone.root / "tools" / name)
        self.link = adbd.ConfinedAdbd(
            phone.root, phone.path("/data"), phone.root / "tools", programs.__path__
        )
        self._cleanup.callback(self.link.close)
        self._put_on_path(self.link.client.parent)
        self.plugged, self.plugging, closing = True, threading.Lock(), threading.Event()
        watcher = threading.Thread(target=self._unplug_when_told, args=[closing], daemon=True)
        watcher.start()
        self._cleanup.callback(watcher.join)
        self._cleanup.callback(closing.set)

    def _unplug_when_told(self, closing):
        while not closing.wait(0.3):
            with self.plugging:
                if self.plugged and self._phone.offline.exists():
                    self.link.disconnect()
                    self.plugged = False

    def reconnect(self):
        with self.plugging:
            super().reconnect()
            if not self.plugged:
                self.link.connect()
                self.plugged = True


_devices = {}


def _lend(kind, monkeypatch):
    """One device of each kind serves the whole run, but it is on PATH only while a test has it."""
    if kind not in _devices:
        try:
            qnn()
            before = {name: os.environ[name] for name in ("PATH", "QNN_SDK_ROOT")}
            device = kind()
            _devices[kind] = device, os.environ["PATH"].split(os.pathsep)[0], os.environ["QNN_SDK_ROOT"]
            os.environ.update(before)
        except (Unavailable, adbd.Unconfined) as why:
            _devices[kind] = str(why)
    if isinstance(_devices[kind], str):
        pytest.skip(_devices[kind])
    device, folder, sdk = _devices[kind]
    monkeypatch.setenv("PATH", folder, prepend=os.pathsep)
    monkeypatch.setenv("QNN_SDK_ROOT", sdk)
    device.reset()
    return device


@pytest.fixture
def simulated(monkeypatch):
    return _lend(Device, monkeypatch)


@pytest.fixture
def real_adbd(monkeypatch):
    return _lend(AdbdDevice, monkeypatch)


@pytest.fixture(
    params=[
        pytest.param(Device, id="simulated", marks=pytest.mark.qnn),
        pytest.param(AdbdDevice, id="adbd", marks=[pytest.mark.qnn, pytest.mark.adbd]),
    ]
)
def phone(request, monkeypatch):
    return _lend(request.param, monkeypatch)
