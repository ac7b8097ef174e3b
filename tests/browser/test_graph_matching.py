"""The explorer's matcher and Python's give the same answer."""

import itertools
import json
import subprocess
from pathlib import Path

import pytest

import observatory
from observatory.analysis.diff import diff, match

FRONTEND = Path(__file__).parents[2] / "frontend"
SCRIPT = """
import { readFileSync } from "node:fs";
import { diff } from "./src/graph/change/diff";
import { decode } from "./src/graph/model/graph";

const answers = JSON.parse(readFileSync(0, "utf8")).map((pair) => {
  const [before, after] = pair.map(decode);
  const { twins, changes } = diff(before, after);
  const pairs = before.nodes.flatMap((old) => (twins.has(old) ? [[old.index, twins.get(old).index]] : []));
  return { pairs, changes: changes.map((it) => [it.mark, (it.before ?? it.after).id]) };
});
console.log(JSON.stringify(answers));
"""


def in_typescript(pairs):
    columns = json.dumps([[graph.to_columns() for graph in pair] for pair in pairs])
    command = [FRONTEND / "node_modules/.bin/tsx", "--eval", SCRIPT]
    return json.loads(
        subprocess.run(
            command, cwd=FRONTEND, input=columns, stdout=subprocess.PIPE, text=True, check=True
        ).stdout
    )


def in_python(before, after):
    found = diff(before, after)
    marked = {"added": found.added, "removed": found.removed, "altered": [old for old, _ in found.altered]}
    return {
        "pairs": sorted(map(list, match(before, after).items())),
        "changes": sorted([mark, node.id] for mark, nodes in marked.items() for node in nodes),
    }


@pytest.mark.parametrize(
    "case",
    [pytest.param("resnet18_qnn", marks=pytest.mark.qnn), "ok_xnnpack_fp32_transformer", "ok_tangled_graph"],
)
def test_both_matchers_agree_on_every_step_of_a_recording(record_case, case):
    records = observatory.open(record_case(case))[-1].find()
    graphs = list(
        dict.fromkeys(graph for it in records for graph in (*it.before.values(), *it.graphs.values()))
    )
    pairs = [*itertools.pairwise(graphs), (graphs[-1], graphs[0])]
    answers = in_typescript(pairs)
    assert any(answer["changes"] for answer in answers)
    for pair, answer in zip(pairs, answers, strict=True):
        answer["changes"].sort()
        assert answer == in_python(*pair)


def test_one_node_dropped_among_look_alikes_is_one_change(record_case):
    whole, shorter = (it.graph for it in observatory.open(record_case("ok_tangled_graph"))[-1].find("export"))
    found = diff(whole, shorter)
    assert [node.name for node in found.removed] == ["cos_30"]
    assert [old.name for old, _ in found.altered] == ["sin_31"]
    assert not found.added
