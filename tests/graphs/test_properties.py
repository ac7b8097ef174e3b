import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from observatory.analysis.diff import match
from observatory.lens import Graph, Node, diff
from tests.support.properties import seeded

BLANK = Node(*[""] * 14, (), -1, 0)


@st.composite
def graphs(draw):
    """Few operators and modules, so that many nodes look alike."""
    nodes = [BLANK._replace(name="x", op="placeholder", role="input", label="x")]
    for index in range(1, draw(st.integers(2, 14))):
        inputs = draw(st.lists(st.integers(0, index - 1), min_size=1, max_size=2, unique=True))
        op, module = draw(st.sampled_from(["add", "mul", "relu"])), draw(st.sampled_from(["", "a", "é.0"]))
        nodes.append(BLANK._replace(name=f"n{index}", op=op, role="op", module=module, inputs=tuple(inputs)))
    return Graph(nodes)


@seeded
@given(graphs())
def test_a_graph_comes_back_from_its_columns(graph):
    assert Graph.from_columns(json.loads(json.dumps(graph.to_columns()))) == graph


@seeded
@given(graphs())
def test_renaming_is_no_change(graph):
    assert not diff(
        graph, Graph([node._replace(name=f"m{len(graph) - at}") for at, node in enumerate(graph)])
    )


@seeded
@given(graphs(), graphs())
def test_every_node_is_paired_once_or_listed(before, after):
    pairs, change = match(before, after), diff(before, after)
    assert len(set(pairs.values())) == len(pairs)
    assert len(before) - len(change.removed) == len(after) - len(change.added)
    assert bool(change) != before.same_as(after)


@seeded
@given(graphs(), st.data())
def test_one_more_node_is_one_addition_and_back_one_removal(graph, data):
    extra = BLANK._replace(
        name="new", op="tanh", role="op", inputs=(data.draw(st.integers(0, len(graph) - 1)),)
    )
    grown = Graph([*graph, extra])
    assert (str(diff(graph, grown)), diff(graph, grown).added, diff(grown, graph).removed) == (
        "+1",
        [extra],
        [extra],
    )


@pytest.mark.parametrize("fields", [{"inputs": (0,)}, {"inputs": (-1,)}, {"parent": 0}, {"parent": 5}])
def test_columns_that_loop_or_point_outside_are_refused(fields):
    with pytest.raises(ValueError, match="come before"):
        Graph.from_columns(Graph([BLANK._replace(**fields)]).to_columns())
