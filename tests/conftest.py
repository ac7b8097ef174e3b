import fcntl
import json
import os
import signal
from pathlib import Path

os.environ["OBSERVATORY_STRICT"] = "1"
# Trials take seconds each, so their tests ask for them. No result may then hang on how quick the machine is.
os.environ["OBSERVATORY_SET"] = "cures.automatic=false cures.cpu_seconds=600"
# Only the `arm_runner` fixture has a runner, whatever the user set up.
os.environ["OBSERVATORY_ARM_DIR"] = os.devnull
os.environ.setdefault("OMP_NUM_THREADS", "1")  # The models are tiny, and tests run side by side.

import pytest

import observatory
from observatory import confinement, testbed
from observatory.recording import active, catalog
from observatory.recording.torch_shortcuts import skip_repeated_lookups
from tests.support import garbage, processes
from tests.support.phones import phone, real_adbd, simulated  # noqa: F401

garbage.collect_seldom()

# A job that a shell started in the background ignores Ctrl-C, and so would its children.
signal.signal(signal.SIGINT, signal.default_int_handler)

CASES = Path(__file__).parent / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())
CURED = {name for name, case in EXPECTED.items() if "repair" in case or "by_trial" in case}

try:
    testbed.qnn()
    NO_QNN = None
except testbed.Unavailable as why:
    NO_QNN = str(why)
    os.environ["QNN_SDK_ROOT"] = os.devnull  # Or importing the backend would download an SDK.


def pytest_collection_finish():
    skip_repeated_lookups()  # The test modules have imported torch by now.


def pytest_runtest_setup(item):
    if item.get_closest_marker("workload") and not os.environ.get("OBSERVATORY_WORKLOADS"):
        pytest.skip("it takes minutes: OBSERVATORY_WORKLOADS=1")
    if NO_QNN and item.get_closest_marker("qnn"):
        pytest.skip(NO_QNN)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    required = any(map(item.get_closest_marker, ("qnn", "arm", "browser")))
    excused = item.get_closest_marker("adbd") or item.get_closest_marker("workload")
    if report.skipped and required and os.environ.get("CI") and not excused:
        report.outcome, report.longrepr = (
            "failed",
            f"CI may not skip a QNN, Arm or browser test: {report.longrepr}",
        )
    return report


@pytest.fixture(autouse=True)
def _leave_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("OBSERVATORY_DIR", str(tmp_path / ".observatory"))
    monkeypatch.setattr(catalog, "_registered", dict(catalog._registered))
    earlier = list(active.recorders)
    yield
    for recorder in active.recorders[::-1]:
        if recorder not in earlier:
            recorder.close()


@pytest.fixture
def session(tmp_path):
    """A live session with every default lens."""
    with observatory.session("test", tmp_path / "test.obs") as live:
        yield live


@pytest.fixture(params=[confinement.Kind.OVERLAY, confinement.Kind.DENY], ids=lambda it: it.value)
def kind(request, monkeypatch):
    """Each kind of confinement that the kernel holds, in turn."""
    monkeypatch.setenv("OBSERVATORY_CONFINEMENT", request.param.value)
    if confinement.available() is not request.param:
        pytest.skip(f"this kernel gives no {request.param.value} confinement")
    return request.param


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """One folder for all of a run's workers."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture
def arm_runner(shared_folder, monkeypatch):
    """The Arm runner's folder. It is set up once in a run, as a user's is."""
    monkeypatch.setenv("OBSERVATORY_ARM_DIR", str(shared_folder / "arm"))
    with open(shared_folder / "arm.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            return testbed.arm()
        except testbed.Unavailable as why:
            pytest.skip(str(why))


@pytest.fixture(scope="session")
def record_case(shared_folder):
    """`record_case(name)` is the archive of `tests/cases/NAME.py`, recorded once in a run.

    Beside it, `outcome.json` has the script's exit code and output. Cures are tried for the `CURED`.
    """

    def record(name):
        folder = shared_folder / f"case-{name}"
        folder.mkdir(exist_ok=True)
        with open(folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / "outcome.json").exists():
                cures = f"cures.automatic={name in CURED}"
                run = processes.warm(
                    "run", "--set", cures, "-o", f"{name}.obs", CASES / f"{name}.py", cwd=folder
                )
                (folder / "outcome.json").write_text(
                    json.dumps({"code": run.returncode, "output": run.stdout})
                )
        return folder / f"{name}.obs"

    return record
