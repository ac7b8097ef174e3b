import copy
import gc
import json
import linecache

import pytest
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import ExecutorchBackendConfig, to_edge
from executorch.exir.passes.constant_prop_pass import constant_prop_pass
from torch import nn

import observatory
from observatory.analysis.layer_changes import changed_rows
from observatory.analysis.layers import newest_layers, rows_that_stand_out
from observatory.cli import main
from observatory.formats.etdump import Event
from observatory.lenses.profile.host import etdump_of
from observatory.pipeline.running.timing import undisturbed
from tests.support.layers import lower, rows_of, table_of
from tests.support.models import (
    Net,
    alarms,
    example,
    finding,
    needs_the_tracer,
    to_qnn,
    to_xnnpack,
)
from tests.support.quantizing import noise, quantize, xnnpack_quantizer


class Product(nn.Module):
    def __init__(self, *shape):
        super().__init__()
        self.kernel = nn.Parameter(torch.randn(shape) / shape[0] ** 0.5)

    def forward(self, x):
        return torch.matmul(x, self.kernel)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(2000, 32)
        self.norm = nn.LayerNorm(32)
        self.head = nn.Linear(32, 2000, bias=False)
        self.head.weight = self.words.weight

    def forward(self, ids):
        return self.head(self.norm(self.words(ids)).exp())


IDS = torch.tensor([[1, 5, 7]])


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    """The finished session, and its `.pte`."""
    folder = tmp_path_factory.mktemp("tied")
    with observatory.session("tied", folder / "tied.obs") as session:
        (folder / "tied.pte").write_bytes(lower(Tied().eval(), IDS).buffer)
    return session, folder / "tied.pte"


@pytest.fixture(scope="module")
def half_quantized(tmp_path_factory):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 256), Product(256, 512), nn.Linear(512, 4))
    batches = noise(8, 16)
    with observatory.session("half", tmp_path_factory.mktemp("half") / "half.obs") as session:
        program = lower(quantize(model, batches), *batches[0])
        session.measure_layers()
    return session, program


def test_the_bytes_add_up_to_the_file_and_each_layer_has_its_own(tied):
    session, pte = tied
    rows = rows_of(session)
    assert sum(row.bytes for row in rows.values()) == pte.stat().st_size
    assert all(count > 0 for row in rows.values() for count in row.stored.values())
    assert rows["words"].stored == rows["head"].stored == {"float32": 2000 * 32 * 4}
    assert rows["norm"].bytes == 2 * 32 * 4
    assert [rows[name].runs_on for name in ("words", "exp()", "head")] == [["CPU"], ["XNNPACK"], ["XNNPACK"]]
    assert "does not handle" in rows["words"].why
    assert rows["head"].multiply_adds == 3 * 32 * 2000
    file, _, line = rows["head"].source.rpartition(":")
    assert "self.head(" in linecache.getline(file, int(line))
    assert session.record(table_of(session).program).graph.find(rows["head"].node).module == "head"


def test_a_tied_weight_that_is_stored_twice_is_a_note(tied):
    found = finding(tied[0], "layers.stored-twice")
    assert found.severity == "note" and "twice" in found.title and "256 kB" in found.title
    assert "`words` on the CPU" in found.detail and "`head` on XNNPACK" in found.detail
    assert not alarms(tied[0])


def test_a_bare_file_has_rows_for_its_instructions(tied, tmp_path):
    _, pte = tied
    inspected = observatory.inspect(pte, path=tmp_path / "bare.obs")
    frame = inspected.view("layers").to_frame()
    assert frame["bytes"].sum() == pte.stat().st_size
    [product] = frame[frame["layer"].str.contains("FullyConnected")].to_dict("records")
    assert (product["bytes"], product["computes in"], product["runs on"]) == (256_000, "float32", "XNNPACK")
    assert finding(inspected, "layers.stored-twice")


def test_the_table_is_in_the_terminal_and_in_json(tied, capsys):
    session, pte = tied
    assert main(["show", "--lens", "layers", str(session.path)]) == 0
    shown = capsys.readouterr().out
    assert "256,000" in shown and "XNNPACK" in shown
    assert main(["show", "--json", str(session.path)]) == 0
    stored = json.loads(capsys.readouterr().out)
    assert sum(row["bytes"] for row in stored["sessions"][0]["layers"]["rows"]) == pte.stat().st_size


def test_methods_that_share_weights_count_them_once_and_so_does_a_ptd(session):
    model = Net().eval()
    methods = {name: torch.export.export(model, example()) for name in ("one", "other")}
    program = to_edge(methods).to_executorch(ExecutorchBackendConfig(external_constants=True))
    table = table_of(session)
    weights = sum(weight.nbytes for weight in model.parameters())
    assert sum(row.bytes for row in table.rows if row.is_layer) == weights
    assert table.size == sum(row.bytes for row in table.rows) == len(program.buffer) + weights
    assert table.methods == ["one", "other"]


def test_a_program_is_not_timed_without_its_ptd(session):
    to_edge(torch.export.export(Net().eval(), example())).to_executorch(
        ExecutorchBackendConfig(external_constants=True)
    )
    assert table_of(session)
    gc.collect()
    with pytest.raises(observatory.ObservatoryError, match="Hold the result of `to_executorch"):
        session.measure_layers()


def test_both_branches_of_a_condition_get_their_own_weights(session):
    class Either(nn.Module):
        def __init__(self):
            super().__init__()
            self.wide, self.narrow = nn.Linear(4, 32, bias=False), nn.Linear(4, 8, bias=False)

        def forward(self, x):
            def one(x):
                return self.wide(x).sum()

            def other(x):
                return self.narrow(x).sum()

            return torch.cond(x.sum() > 0, one, other, (x,))

    program = to_edge(torch.export.export(Either(), example())).to_executorch()
    table = table_of(session)
    assert sorted(row.bytes for row in table.rows if row.is_layer and row.bytes > 100) == [128, 512]
    assert sum(row.bytes for row in table.rows) == len(program.buffer)


def test_weights_that_the_quantizer_has_no_pattern_for_are_a_warning(half_quantized):
    session, _ = half_quantized
    rows, table = rows_of(session), table_of(session)
    assert [(rows[name].stored_as[0], rows[name].computes) for name in "012"] == [
        ("int8", ["int8"]),
        ("float32", ["float32"]),
        ("int8", ["int8"]),
    ]
    in_integers = 16 * 256 + 512 * 4
    assert table.integer_share == pytest.approx(in_integers / (in_integers + 256 * 512))
    [found] = alarms(session)
    assert (found.code, found.where.module) == ("layers.left-in-float", "1")
    assert "no pattern for `aten.matmul" in found.detail and "linear" in found.fix
    assert rows_that_stand_out(table).rows[0][0] == "1"


def test_asking_for_it_adds_each_layers_error(half_quantized):
    rows = rows_of(half_quantized[0])
    # Rounding a layer's weights and result to 8 bits leaves about 40 dB.
    assert 25 < rows["0"].sqnr < 55 and 25 < rows["2"].sqnr < 55


@needs_the_tracer
def test_asking_for_it_times_the_layers_inside_the_delegate(half_quantized):
    table = table_of(half_quantized[0])
    assert sum(row.ms or 0 for row in table.rows) == pytest.approx(table.times["forward"].total_ms)
    assert max((row for row in table.rows if row.is_layer), key=lambda row: row.ms or 0).path == "1"


def test_a_layer_that_the_user_left_in_float_is_a_note_and_compare_shows_it(session, half_quantized):
    torch.manual_seed(0)
    model, batches = nn.Sequential(nn.Linear(16, 256), nn.Linear(256, 512), nn.Linear(512, 4)), noise(8, 16)
    lower(quantize(copy.deepcopy(model), batches), *batches[0])
    assert table_of(session).integer_share == 1 and not session.findings
    changed = observatory.compare(half_quantized[0], session).view().to_frame("Layers that changed")
    assert changed.iloc[0][["layer", "stored as", "computes in"]].tolist() == ["1", *["float32 → int8"] * 2]
    assert not {"0", "2"} & set(changed["layer"])
    assert not changed_rows(table_of(session), table_of(session)).rows

    quantizer = xnnpack_quantizer().set_filter_function(lambda node: node.name != "linear_1")
    lower(quantize(model, batches, quantizer), *batches[0])
    found = finding(session, "layers.left-in-float")
    assert found.severity == "note" and "your filter" in found.detail


def test_quantization_that_a_later_step_undid_is_seen_inside_the_delegate(session):
    model, batches = nn.Sequential(nn.Conv2d(1, 4, 3), nn.Conv2d(4, 4, 3)), noise(1, 1, 8, 8)
    exported = torch.export.export(quantize(model, batches), batches[0])
    to_xnnpack(constant_prop_pass(exported.run_decompositions({}))).to_executorch()
    assert table_of(session).integer_share == 0
    found = finding(session, "layers.left-in-float")
    assert found.severity == "warning" and "folded them back" in found.detail


def test_an_embedding_that_quantize_passes_over(session):
    from torchao.quantization import Int8DynamicActivationIntxWeightConfig, quantize_
    from torchao.quantization.granularity import PerGroup

    model = nn.Sequential(nn.Embedding(4000, 32), nn.Linear(32, 64)).eval()
    quantize_(model, Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(32)))
    lower(model, IDS)
    linear = rows_of(session)["1"]
    assert (linear.stored_as[0], linear.computes) == ("int4", ["dynamic int8"])
    found = finding(session, "layers.left-in-float")
    assert (found.severity, found.where.module) == ("warning", "0") and "nn.Embedding" in found.fix


def test_the_advice_for_an_embedding_leaves_no_warning(session):
    from executorch.kernels import quantized  # noqa: F401
    from torchao.quantization import IntxWeightOnlyConfig, quantize_
    from torchao.quantization.granularity import PerAxis

    model = nn.Sequential(nn.Embedding(4000, 32), nn.Linear(32, 64)).eval()
    quantize_(model, IntxWeightOnlyConfig(torch.int8, PerAxis(0)), lambda it, _: isinstance(it, nn.Embedding))
    lower(model, IDS, config=ExecutorchBackendConfig(do_quant_fusion_and_const_prop=True))
    assert rows_of(session)["0"].stored["int8"] >= 4000 * 32 and not alarms(session)


def test_the_older_way_to_lower_with_delegates_inside_the_tables(session):
    model, batches = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 8)), noise(2, 64)
    edge = to_edge(torch.export.export(quantize(model, batches), batches[0])).to_backend(XnnpackPartitioner())
    program = edge.to_executorch(ExecutorchBackendConfig(extract_delegate_segments=False))
    rows = rows_of(session)
    assert sum(row.bytes for row in rows.values()) == len(program.buffer)
    # Each row of a weight has a scale of four bytes, and so has its bias.
    assert [rows[name].stored["int8"] for name in "02"] == [32 * (64 + 4), 8 * (32 + 4)]
    assert table_of(session).integer_share == 1


def test_waiting_for_a_busy_core_is_not_counted():
    def run(short, long):
        events = [Event("DELEGATE_CALL", 0, False, short), Event("OPERATOR_CALL", 1, False, long)]
        return [*events, Event("Method::execute", 0, False, short + long + 1000)]

    runs = [run(9_000_000, 60_000_000), run(200_000, 45_000_000), run(4_200_000, 50_000_000)]
    assert [event.length for event in undisturbed(runs, cpu_ns=20_201_000)] == [
        200_000,
        20_000_000,
        20_201_000,
    ]


@pytest.mark.qnn
def test_a_delegate_that_cannot_be_read_is_shared_out_by_its_graph(session):
    program = to_qnn(nn.Sequential(nn.Linear(64, 256), nn.Linear(256, 8)).eval(), (torch.randn(1, 64),))
    size, table, rows = len(program.to_executorch().buffer), table_of(session), rows_of(session)
    assert sum(row.bytes for row in table.rows) == size and table.estimated == ["QNN"]
    assert (rows["0"].stored, rows["0"].computes) == ({"float16": 2 * 65 * 256}, ["float16"])


@pytest.mark.qnn
def test_a_quantized_program_for_qnn_is_in_integers(record_case):
    table = newest_layers(observatory.open(record_case("ok_qnn_8a8w_conv"))[-1])
    assert table.integer_share == 1 and not table.in_float
    assert {row.stored_as[0] for row in table.rows if row.multiply_adds} == {"int8"}


@needs_the_tracer
def test_an_etdump_gives_a_bare_file_its_times(tied, tmp_path):
    _, pte = tied
    (tmp_path / "run.etdump").write_bytes(etdump_of(pte, "forward", [IDS], runs=3, seconds=60))
    table = table_of(observatory.inspect(pte, tmp_path / "run.etdump", path=tmp_path / "both.obs"))
    assert sum(row.ms or 0 for row in table.rows) == pytest.approx(table.times["forward"].total_ms)
    assert all(row.ms is not None for row in table.rows if "embedding" in row.path or "Fully" in row.path)
