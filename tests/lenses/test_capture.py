import collections
import copy
import functools
import linecache
import random
import types

import numpy
import pytest
import torch
from executorch.exir import to_edge
from torch import nn
from torch.export import Dim

import observatory
from tests.support.models import Apply, Net, alarms, example, export, finding, qnn_spec, to_qnn


def test_an_export_records_its_inputs_and_settings(session):
    class Keyed(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(1))

        def forward(self, pair, scale, *, mask):
            self.calls.add_(1)
            return (pair[0] + pair[1]) * scale * mask

    batch = Dim("batch", max=9)
    shapes = {"pair": [{0: batch}, {0: batch}], "scale": None, "mask": None}
    pair = [torch.ones(3, 2), torch.ones(3, 2)]
    torch.export.export(
        Keyed().eval(), (pair, 2), {"mask": torch.ones(2)}, dynamic_shapes=shapes, strict=True
    )

    view = session.view("capture")
    inputs = view.to_frame("Inputs")
    assert list(inputs["obtained"]) == ["float32[0..9, 2]"] * 2 + ["int, a constant", "float32[2]"]
    assert list(inputs["asked for"]) == ["0: batch up to 9"] * 2 + ["static"] * 2
    settings = dict(view.to_frame("Settings").values)
    assert (settings["Strict"], settings["Mutated buffers"]) == (True, "calls")
    assert alarms(session) == []


@pytest.mark.parametrize("strict", [False, True])
def test_a_branch_on_data_is_traced_to_its_line_and_module(session, strict):
    class Gate(nn.Module):
        def forward(self, x):
            while x.sum() > 0:
                x = x - 1
            return x

    with pytest.raises(Exception, match=r"(?i)data.dependent"):
        export(Gate(), strict=strict)

    found = finding(session, "capture.data-dependent")
    assert (found.where.module, found.where.line) == ("mix.1", Gate.forward.__code__.co_firstlineno + 1)
    assert "while x.sum() > 0" in found.detail


def test_any_other_failed_export_names_its_line(session):
    with pytest.raises(RuntimeError):
        export(Apply(lambda x: x @ torch.ones(5, 5)))

    found = finding(session, "capture.failed")
    assert (found.where.module, found.where.file) == ("mix.1", __file__)


@pytest.mark.parametrize("strict", [False, True])
def test_a_silently_specialized_dimension_names_the_line(session, strict):
    class Rows(nn.Module):
        def forward(self, x):
            return torch.stack([x[row] for row in range(x.shape[0])])

    export(Rows(), dynamic_shapes=({0: Dim.AUTO},), strict=strict)

    found = finding(session, "capture.dynamic-shape-specialized")
    assert found.severity == "warning" and "fixed at 3" in found.title
    assert found.where.line == Rows.forward.__code__.co_firstlineno + 1


def test_marking_every_dimension_auto_is_no_alarm(session):
    export(dynamic_shapes=([Dim.AUTO, Dim.AUTO],))
    assert [each.severity for each in session.findings] == ["note"]


def test_a_len_is_to_blame_even_where_every_dimension_is_auto(session):
    model = Apply(lambda x: x + torch.arange(len(x[0]))).eval()
    torch.export.export(model, example(), dynamic_shapes=([Dim.AUTO, Dim.AUTO],))
    assert finding(session, "capture.dynamic-shape-specialized").severity == "warning"


def test_exporting_again_without_the_dynamic_shapes_is_a_warning(session):
    shapes = ({0: Dim("rows", max=7)},)
    module = export(dynamic_shapes=shapes).module()
    torch.export.export(module, example(), dynamic_shapes=shapes)
    assert alarms(session) == []

    torch.export.export(module, example())
    assert "dimension 0 of `x`" in finding(session, "capture.dynamic-shapes-lost").detail


@pytest.mark.qnn
def test_a_lowering_says_which_arguments_it_ignored(session):
    to_qnn(export(), example(), qnn_spec(), dynamic_shapes=({0: Dim("rows", max=7)},))

    taken = session.view("capture").to_frame("What each lowering took").iloc[0]
    assert (taken["it was"], taken["ignored"]) == ("taken as it was", "inputs, dynamic_shapes")
    assert finding(session, "capture.arguments-ignored").severity == "warning"


@pytest.mark.parametrize("block", [nn.BatchNorm1d(8), nn.AlphaDropout(0.2)])
def test_one_module_left_in_train_mode_is_found(session, block):
    model = Net(block).eval()
    block.train()
    torch.export.export(model, example())
    assert finding(session, "capture.train-mode").where.module == "mix.1"


def test_functional_dropout_that_eval_does_not_reach_has_its_own_fix(session):
    export(Apply(lambda x: nn.functional.dropout(x, 0.5)))
    assert "training=self.training" in finding(session, "capture.train-mode").fix


def test_attention_has_no_training_argument_and_is_told_to_zero_its_rate(session):
    export(Apply(lambda x: nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.25)))
    found = finding(session, "capture.train-mode")
    assert "dropout_p=0.25 if self.training else 0.0" in found.fix and "even in eval mode" in found.title


@pytest.mark.parametrize("block", [nn.ReLU(), nn.Dropout(0.0), nn.BatchNorm1d(8, track_running_stats=False)])
def test_train_mode_that_changes_nothing_is_no_alarm(session, block):
    torch.export.export(Net(block).train(), example())
    assert alarms(session) == []


class Counter(nn.Module):
    position = 0

    def forward(self, x):
        self.position += 1
        return x * self.position


class History(nn.Module):
    def __init__(self):
        super().__init__()
        self.seen = collections.deque(maxlen=2)
        self.last_shape = None

    def remember(self, x):
        self.seen.append(x.detach())

    def forward(self, x):
        self.last_shape = tuple(x.shape)
        self.remember(x)
        return sum(self.seen)


class Tail(nn.Module):
    """Its state depends on the last input alone, and it has already seen the example."""

    def __init__(self):
        super().__init__()
        self.delay = Delay()

    def forward(self, x):
        return shifted(self.delay, x)


class Delay:
    last = 0

    def swap(self, x):
        last, self.last = self.last, x.detach()
        return last


def shifted(delay, x):
    return x + delay.swap(x)


class LazyTable(nn.Module):
    table = None

    def forward(self, x):
        if self.table is None:
            self.table = torch.arange(8.0)
        return x + self.table


@pytest.mark.parametrize(("block", "attribute"), [(Counter, "position"), (History, "seen"), (Tail, "delay")])
def test_state_in_a_plain_attribute_is_named(session, block, attribute):
    model = Net(block()).eval()
    model(*example())
    torch.export.export(model, example())
    found = finding(session, "capture.state-not-captured")
    assert found.title.endswith(f"did not capture `mix.1.{attribute}`")


class Stepper(nn.Module):
    def __init__(self, loop):
        super().__init__()
        self.loop, self.total, self.calls = loop, 0.0, 0

    def step(self, row):
        scaled = row * (1 + self.total)
        self.total = self.total + 0.5  # The write.
        return scaled

    def forward(self, x):
        return self.loop(self, x) + 0 * self.total


def in_an_inner_function(block, x):
    def inner(row):
        block.total += 1  # The write.
        return row * block.total

    return inner(x)


@pytest.mark.parametrize(
    "loop",
    [
        lambda block, x: torch.stack([block.step(row) for row in x]),
        lambda block, x: torch.stack(list(map(lambda row: block.step(row), x))),  # noqa: C417
        in_an_inner_function,
    ],
    ids=["comprehension", "lambda", "inner function"],
)
def test_state_that_is_set_in_nested_code_is_placed_at_the_write(session, loop):
    export(Stepper(loop))
    where = finding(session, "capture.state-not-captured").where
    assert where.module == "mix.1" and linecache.getline(where.file, where.line).endswith("# The write.\n")


class Jittery(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x * random.uniform(0.5, 1.5) + numpy.random.rand()


class Unrepeatable(Jittery):
    def forward(self, x):
        return super().forward(x) + random.SystemRandom().random()


class FilledOnce(nn.Module):
    ready = False

    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.zeros(8))

    def forward(self, x):
        if not self.ready:
            self.table.copy_(torch.arange(8.0))
            self.ready = True
        return x + self.table


@pytest.mark.parametrize("block", [Jittery, Unrepeatable, FilledOnce])
def test_state_that_does_not_matter_is_not_blamed(session, block):
    export(block())
    [record] = session.find("export")
    assert record.data["state"] == [] and bool(record.data["state_unchecked"]) == (block is Unrepeatable)


def test_of_state_that_matters_only_together_the_rest_is_left_out(session):
    class Either(nn.Module):
        calls, warm, seen = 0, False, False

        def forward(self, x):
            y = x * (2 if self.warm or self.seen else 1)
            self.calls, self.warm, self.seen = self.calls + 1, True, True
            return y

    export(Either())
    assert [it["name"] for it in session.find("export")[0].data["state"]] == ["warm", "seen"]


def test_a_buffer_that_is_written_through_an_alias_is_named(session):
    class Aliased(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("keys", torch.zeros(3, 8))
            self.cache = types.SimpleNamespace(keys=self.keys)

        def forward(self, x):
            return self.cache.keys.copy_(x.detach()) + x

    export(Aliased())
    assert finding(session, "capture.constant-mutated").where.module == "mix.1"


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("row_of", "codes"),
    [
        (lambda table: table.double()[0], []),
        (lambda table: table.t().reshape(-1)[:8], []),
        (lambda table: table.float()[0], ["capture.constant-mutated"]),
        (lambda table: table.t()[0], ["capture.constant-mutated"]),
        (lambda table: table.reshape(-1)[:8], ["capture.constant-mutated"]),
    ],
    ids=["converted", "reshaped with a copy", "same dtype", "transposed", "reshaped in place"],
)
def test_a_write_counts_through_a_view_of_a_constant_and_not_through_a_copy(session, row_of, codes, strict):
    table = torch.ones(8, 8)
    export(Apply(lambda x: x + row_of(table).add_(x.detach()[0]).float()), strict=strict)
    assert [each.code for each in alarms(session) if each.code.startswith("capture.")] == codes


def test_a_cache_is_not_state(session):
    export(LazyTable())
    assert [each for each in session.findings if each.code.startswith("capture.")] == []
    assert "table" in session.find("export")[0].data["warnings"][0]


@pytest.mark.parametrize(
    "make, named",
    [
        (
            lambda: torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 4))),
            "eager-mode quantization",
        ),
        (lambda: Apply(lambda x: torch.from_numpy(x.numpy())), "NumPy"),
        pytest.param(
            lambda: torch.jit.script(nn.ReLU()),
            "TorchScript",
            marks=pytest.mark.skipif(
                not hasattr(torch.jit, "script"), reason="torch 2.16 has no TorchScript"
            ),
        ),
    ],
)
def test_what_export_cannot_take_is_named(session, make, named):
    with pytest.raises(Exception):  # noqa: B017 - each has its own
        torch.export.export(make(), example())
    assert named in finding(session, "capture.failed").title


def test_a_cache_object_whose_tensors_are_buffers_is_captured_state(session):
    class Cache:
        def __init__(self):
            self.total = torch.zeros(4)

        def update(self, x):
            return self.total.add_(x)

    class Cached(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.cache = Cache()
            self.register_buffer("total", self.cache.total)

        def forward(self, x):
            return self.cache.update(x) * 2

    program = torch.export.export(Cached().eval(), (torch.ones(4),), strict=True).module()
    assert [float(program(torch.ones(4))[0]) for _ in range(2)] == [2, 4]
    assert [it.code for it in session.findings if it.code.startswith("capture.")] == []


def test_a_stage_whose_input_was_made_out_of_sight_says_so(tmp_path):
    stored = functools.partial(torch.export.export, Apply(torch.sin), example())
    with observatory.session() as session:
        to_edge(copy.deepcopy(torch.export.export(Apply(torch.neg), example()).run_decompositions()))
        torch.export.save(export(), tmp_path / "net.pt2")
        to_edge(torch.export.load(tmp_path / "net.pt2"))
        assert session.unchecked == []
        to_edge(stored())
    [why] = session.unchecked
    assert why.startswith("What `to_edge` was given was made out of this session's sight")
