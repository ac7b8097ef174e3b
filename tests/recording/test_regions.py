import asyncio
import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

import observatory
from observatory import Region
from observatory.views import outline
from tests.support import toy
from tests.support.properties import seeded

plans = st.recursive(
    st.sampled_from(["work", "collect"]),
    lambda inner: st.tuples(
        st.sampled_from(["a", "b", "a/b", "é ", "", "edge"]), st.lists(inner, max_size=4)
    ),
    max_leaves=25,
)


def follow(plan, path, expected):
    if plan == "work":
        toy.work()
        expected.append((*path, "edge"))
    elif plan == "collect":
        observatory.collect("note", 1)
        expected.append(path)
    else:
        with observatory.region(plan[0]):
            for each in plan[1]:
                follow(each, (*path, plan[0]), expected)


def placed(region, path=()):
    names = [child.name for child in region if isinstance(child, Region)]
    assert len(names) == len(set(names)) and (region.children or not path)
    for child in region:
        yield from placed(child, (*path, child.name)) if isinstance(child, Region) else [(child.id, path)]


def counted(branches):
    return sum(
        counted(it.children) if isinstance(it.item, str) else getattr(it.item, "count", 1) for it in branches
    )


@seeded
@given(st.lists(plans, max_size=6))
def test_each_record_is_once_in_its_region_and_no_region_is_empty(tmp_path_factory, plan):
    expected = []
    with toy.alone(tmp_path_factory.mktemp("tree") / "a.obs") as session:
        for each in plan:
            follow(each, (), expected)
    assert sorted(placed(session.tree())) == list(enumerate(expected, 1))
    assert counted(outline.branches(session, 1, keep={4})) == len(expected)


def test_the_tree_prints_and_indexes():
    with toy.alone() as session, observatory.region("int8"):
        toy.work(toy.work)
        with contextlib.suppress(KeyError):
            toy.work(toy.fail(KeyError()))
    assert (
        str(session.tree())
        == "toy\n└── int8/\n    └── edge/\n        ├── work #1\n        └── work #3 (failed)"
    )
    [child] = session.tree()["int8"]["edge"]["work #1"].children
    assert (child.name, child.stage, child.root.id) == ("work #2", "edge", 1)


def test_a_region_ends_with_its_exception_and_does_nothing_without_a_session():
    with observatory.region("outside"), toy.alone() as session:
        with pytest.raises(KeyError), observatory.region("left"):
            raise KeyError
        toy.work()
    assert session.records[0].region == ("edge",)
    assert observatory.collect("nobody listens", 1) is None


def test_tasks_keep_their_own_regions():
    async def job(name):
        with observatory.region(name):
            await asyncio.sleep(0)
            observatory.collect(name, 1)

    async def both():
        await asyncio.gather(job("a"), job("b"))

    with toy.alone() as session:
        asyncio.run(both())
    assert [(record.name, record.region) for record in session.records] == [("a", ("a",)), ("b", ("b",))]


def test_the_deepest_nesting_that_is_written_can_be_read(tmp_path):
    def descend(depth):
        return toy.work(lambda: depth and descend(depth - 1))

    with toy.alone() as session, contextlib.ExitStack() as stack:
        with pytest.raises(observatory.ObservatoryError, match="nest at most 99 deep"):
            for _ in range(100):
                stack.enter_context(observatory.region("r"))
        descend(120)
    assert observatory.open(session.path).report(tmp_path / "deep.html").exists()
    assert session.count() == 121


def test_a_failed_call_keeps_its_chain_site_and_duration():
    def action():
        try:
            {}["key"]
        except KeyError as error:
            raise ValueError("outer") from error

    with pytest.raises(ValueError, match="outer"), toy.alone() as session:
        toy.work(action)
    [record] = session.records
    assert [(it.type, it.message) for it in record.error.chain] == [
        ("ValueError", "outer"),
        ("KeyError", "'key'"),
    ]
    assert record.error.cause.frames[-1].code == '{}["key"]'
    assert (record.status, session.status, record.site.file) == ("failed", "failed", __file__)
    assert record.seconds > 0 and toy.codes(session) == ["session.call-failed"]


def test_a_session_that_is_never_stopped_ends_with_its_process(tmp_path):
    for ending in ("pass", "1 / 0"):
        toy.python(f"import observatory; observatory.session('s', 'run.obs'); {ending}", cwd=tmp_path)
    assert [session.status for session in observatory.open(tmp_path / "run.obs")] == ["ok", "failed"]
