import copy
import functools
import importlib
import inspect
import pickle
import sys

import pytest

import observatory
from observatory.lens import Lens, hook
from tests.support import toy

WORK = "tests.support.toy:work"


def lens_with(generator, *targets, name="probe", order=0, **options):
    @hook(*targets or [WORK], **options)
    def hooked(self, call):
        yield from generator(self, call)

    return type("Probe", (Lens,), {"name": name, "order": order, "hooked": hooked})


def recording(self, call):
    self.record("edge", call.function.__name__, {"args": call.args})
    yield


@pytest.fixture
def lenient(monkeypatch):
    monkeypatch.setenv("OBSERVATORY_STRICT", "0")


@pytest.fixture
def package(tmp_path, monkeypatch):
    """`late`, which is not imported yet and exports `late.core.job`."""
    (tmp_path / "late").mkdir()
    (tmp_path / "late/__init__.py").write_text("from late.core import job\n")
    (tmp_path / "late/core.py").write_text("def job(x):\n    return x\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in ("late", "late.core"):
        sys.modules.pop(name, None)


def test_every_kind_of_method_is_hooked_and_restored():
    before = dict(vars(toy.Machine)), dict(vars(toy.Heir))
    targets = (f"tests.support.toy:{name}" for name in ("Heir.run", "Machine.fixed", "Machine.made"))
    with toy.alone(None, lens_with(recording, *targets)) as session:
        results = toy.Heir().run(1), toy.Heir.run(toy.Heir(), 2), toy.Machine().run(0), toy.Heir.fixed(3)
        assert (results, toy.Heir.made(4)) == ((1, 2, 0, 3), (toy.Heir, 4))
    assert [record.data["args"] for record in session.records] == [[1], [2], [3], [4]]
    assert (dict(vars(toy.Machine)), dict(vars(toy.Heir))) == before


def test_a_hooked_function_looks_copies_and_pickles_like_the_plain_one():
    plain = toy.work
    signature = inspect.signature(plain)
    with toy.alone(None, lens_with(recording, WORK, "tests.support.toy:Machine.run")):
        assert (toy.work.__name__, toy.work.__module__) == ("work", toy.__name__)
        assert inspect.signature(toy.work) == signature and inspect.isfunction(toy.work)
        held = [
            functools.partial(toy.work),
            toy.Machine().run,
            functools.partial(toy.Machine.run, toy.Machine()),
        ]
        pickled = pickle.dumps(held)
        assert [each(5) for each in copy.deepcopy(held)] == [5, 5, 5]
    assert b"observatory" not in pickled
    assert [each(5) for each in pickle.loads(pickled)] == [5, 5, 5]


@pytest.mark.parametrize("target", ["late.core:job", "late:job"])
def test_a_module_is_hooked_once_it_is_imported(package, target):
    finders = list(sys.meta_path)
    with toy.alone(None, lens_with(recording, target)) as session:
        assert "late" not in sys.modules
        late = importlib.import_module("late")
        late.job(1), late.core.job(2)
    assert session.count() == 2 and sys.meta_path == finders
    assert type(late.job) is type(late.core.job) is type(recording)
    assert type(late.core.__loader__) is importlib.machinery.SourceFileLoader


def test_a_function_kept_from_one_session_works_in_none_and_in_the_next():
    with toy.alone():
        kept = [toy.work]
    assert kept[0](1) == 1
    with toy.alone() as session:
        kept[0](2)
    assert session.count() == 1


def test_a_patch_made_over_ours_survives_the_session(monkeypatch):
    monkeypatch.setattr(toy, "work", toy.work)
    with toy.alone():
        toy.work = theirs = functools.partial(toy.work)
    assert toy.work is theirs and theirs(3) == 3


def test_hooks_nest_by_order_and_do_not_see_a_lenss_own_calls():
    events = []

    def noting(self, call):
        events.append(f"{self.name} in")
        toy.work()
        yield
        events.append(f"{self.name} out")

    inner, outer = (lens_with(noting, name=name, order=order) for name, order in (("b", 1), ("a", -1)))
    with toy.alone(None, inner, outer):
        toy.work(lambda: events.append("call"))
    assert events == ["a in", "b in", "call", "b out", "a out"]


def test_a_hook_can_neither_change_nor_swallow():
    def meddling(self, call):
        call.kwargs.clear()
        try:  # noqa: SIM105
            yield
        except BaseException:
            pass
        return "other"

    with toy.alone(None, lens_with(meddling)):
        assert toy.work(action=1) == 1
        for error in (KeyError("mine"), StopIteration(), KeyboardInterrupt(), SystemExit(3)):
            with pytest.raises(type(error)) as caught:
                toy.work(toy.fail(error))
            assert caught.value is error


def before(self, call):
    raise RuntimeError("lens bug")
    yield


def after(self, call):
    try:
        yield
    finally:
        raise RuntimeError("lens bug")


def before_in_a_step(self, call):
    with self.step("edge", "work"):
        raise RuntimeError("lens bug")
        yield


def after_in_a_step(self, call):
    with self.step("edge", "work"):
        yield
        raise RuntimeError("lens bug")


def standing_in(self, call):
    call.stand_in = lambda: "other"
    raise RuntimeError("lens bug")
    yield


def twice(self, call):
    yield
    yield


def unstorable(self, call):
    with self.step("edge", "work", {"number": 1}) as step:
        yield
        step.data["number"] = 10**5000


@pytest.mark.parametrize(
    "broken", [before, after, before_in_a_step, after_in_a_step, standing_in, twice, unstorable]
)
def test_a_broken_hook_is_one_note_and_no_alarm(lenient, broken):
    calls = []
    with toy.alone(None, lens_with(broken)) as session:
        assert [toy.work(lambda: calls.append(1) or 7) for _ in range(3)] == [7, 7, 7]
    assert len(calls) == 3
    assert [(it.code, it.severity) for it in session.findings] == [("session.lens-failed", "note")]


def test_a_hook_that_breaks_during_the_users_exception_hides_neither(lenient):
    with toy.alone(None, lens_with(after)) as session, pytest.raises(KeyError) as caught:
        toy.work(toy.fail(KeyError("mine")))
    assert caught.value.__context__ is None
    assert "lens bug" in session.findings[0].detail


@pytest.mark.parametrize(
    "method",
    ["__init__", "start", "on_record", "flush", "stop", "findings", "views", "record_views", "metrics"],
)
def test_any_method_of_a_lens_may_fail(lenient, tmp_path, method):
    lens = type("Broken", (toy.ToyLens,), {method: lambda *_: 1 / 0})
    with toy.alone(None, lens) as session:
        assert toy.work(7) == 7
    session.report(tmp_path / "report.html")
    assert session.status == "ok"
    assert toy.codes(session) == ([] if "views" in method or method == "metrics" else ["session.lens-failed"])


def test_under_strict_a_lenss_failure_is_raised():
    with toy.alone(None, lens_with(before)), pytest.raises(RuntimeError, match="lens bug"):
        toy.work()


@pytest.mark.parametrize(
    "target",
    [
        "tests.support.toy:gone",
        "tests.support.toy:Gone.run",
        "tests.support.gone:work",
        "tests.support.toy:gone|Gone.run",
    ],
)
@pytest.mark.parametrize("optional", [False, True])
def test_a_target_that_has_moved_is_a_note_unless_optional(target, optional):
    with toy.alone(None, lens_with(recording, target, WORK, optional=optional)) as session:
        toy.work()
    assert session.count("probe") == 1
    assert [(it.code, target in it.detail) for it in session.findings] == [("session.hook-missing", True)] * (
        not optional
    )


@pytest.mark.parametrize("names", ["Gone.run|work", "work|gone", "work|Machine.run"])
def test_of_a_renamed_target_the_first_name_that_exists_is_hooked(names):
    with toy.alone(None, lens_with(recording, f"tests.support.toy:{names}")) as session:
        toy.work()
        toy.Machine().run(1)
    assert session.count("probe") == 1 and not session.findings


def test_mistakes_in_a_hook_are_named():
    with pytest.raises(TypeError, match="must be a generator"):
        hook(WORK)(lambda self, call: None)
    with pytest.raises(ValueError, match=r"package\.module:function"):
        hook("torch.export.export")(before)


def test_a_name_imported_in_a_running_function_is_rebound_and_given_back():
    from tests.support.toy import work

    with toy.alone() as session:
        work()
    assert session.count() == 1 and type(work) is type(recording)
    assert observatory.open(session.path).records[0].site.file == __file__
