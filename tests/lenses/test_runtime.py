import faulthandler
import linecache
import multiprocessing

import pytest
import torch
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge
from executorch.extension.pybindings import portable_lib
from executorch.runtime import Runtime
from torch import nn

import observatory
from observatory.analysis.scores import in_words, scores_of
from tests.lenses.test_delegation import ToyPartitioner
from tests.support.models import (
    EXECUTORCH,
    Apply,
    alarms,
    example,
    export,
    finding,
    load,
    loaded,
    to_qnn,
    with_a_delegates_ptd,
)

takes_a_ptd = pytest.mark.skipif(EXECUTORCH == (1, 4), reason="its Runtime takes no .ptd file")


@pytest.fixture
def program(session):
    return to_edge(export(dynamic_shapes=({0: torch.export.Dim("rows", max=6)},))).to_executorch()


def test_each_inference_is_a_record_under_device_linked_to_its_program(session, program, tmp_path):
    (tmp_path / "model.pte").write_bytes(program.buffer)
    load(program).execute(example())
    Runtime.get().load_program(tmp_path / "model.pte").load_method("forward").execute(example())
    portable_lib._load_for_executorch_from_buffer(program.buffer).forward(example())

    inferences = session.find("inference")
    assert [record.name for record in inferences] == [f"runtime.execute #{n}" for n in (1, 2, 3)]
    for record in inferences:
        assert (record.region, record.parent, record.sources) == (
            ("device",),
            None,
            [session.find("program")[0].id],
        )
        assert record.data["outputs"] == [{"dtype": "float32", "shape": [3, 2]}]
    assert list(session.view("runtime").to_frame()["status"]) == ["ok"] * 3


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ([torch.ones(9, 4)], "size 9 in dimension 0, above its bound of 6"),
        ([torch.ones(3, 2)], "size 2 in dimension 1, where the program takes only 4"),
        ([torch.ones(4)], "1 dimension, and the program takes 2"),
        ([torch.ones(3, 4).double()], "is float64, and the program takes float32"),
        ([torch.ones(3, 8)[:, ::2]], "another memory layout"),
        ([torch.ones(3, 4)] * 2, "takes 1 input and was given 2"),
    ],
)
def test_a_wrong_input_is_named_with_what_it_broke(session, program, inputs, words):
    with pytest.raises((RuntimeError, ValueError)):
        load(program).execute(inputs)
    assert words in finding(session, "runtime.wrong-input").title


def test_a_failed_call_has_its_line_and_no_accuracy_that_seems_the_programs(session):
    class Scaled(nn.Module):
        def forward(self, x, gain):
            return x * gain

    method = load(to_edge(torch.export.export(Scaled(), (torch.ones(3), 0.5))).to_executorch())
    with pytest.raises(RuntimeError):
        method.execute([torch.ones(3), 0.8])
    where = finding(session, "runtime.failed").where
    assert "method.execute(" in linecache.getline(where.file, where.line)
    assert "accuracy exact (not of the program)" in in_words(scores_of(session))


def test_a_program_from_elsewhere_is_explained_from_the_runtime_itself():
    pte = to_edge(export()).to_executorch()
    with observatory.session() as session, pytest.raises((RuntimeError, ValueError)):
        load(pte).execute([torch.ones(3, 4, dtype=torch.int64)])
    assert "is int64, and the program takes float32" in finding(session, "runtime.wrong-input").title


def test_the_outputs_of_a_program_from_elsewhere_are_not_vouched_for():
    pte = to_edge(export()).to_executorch()
    with observatory.session() as session:
        load(pte).execute(example())
    [why] = session.unchecked
    assert "not lowered in this session" in why and not session.findings


def linear_program(seed, outputs=2, config=None):
    torch.manual_seed(seed)
    return to_edge(torch.export.export(nn.Linear(4, outputs), (torch.ones(3, 4),))).to_executorch(config)


def run_file(path, **options):
    program = Runtime.get().load_program(path, **options)
    return program.load_method("forward").execute([torch.ones(3, 4)])


def test_a_file_from_an_earlier_run_is_not_the_program_that_was_just_lowered(tmp_path):
    (tmp_path / "model.pte").write_bytes(linear_program(seed=1).buffer)
    with observatory.session() as session:
        new = linear_program(seed=2)
        run_file(tmp_path / "model.pte")
        found = finding(session, "runtime.stale-program")
        assert "model.pte`" in found.title
        assert "load_program(path, **options)" in linecache.getline(found.where.file, found.where.line)

        (tmp_path / "model.pte").write_bytes(new.buffer)
        run_file(tmp_path / "model.pte")
    assert not alarms(session)


def test_an_earlier_lowering_with_other_weights_is_stale(session, tmp_path):
    (tmp_path / "model.pte").write_bytes(linear_program(seed=1).buffer)
    (tmp_path / "tuned.pte").write_bytes(linear_program(seed=2).buffer)
    run_file(tmp_path / "model.pte")
    assert [it.code for it in alarms(session)] == ["runtime.stale-program"]


def test_an_earlier_round_of_a_loop_is_not_stale(session, tmp_path):
    for epoch in range(2):
        (tmp_path / f"epoch{epoch}.pte").write_bytes(linear_program(seed=epoch).buffer)
    run_file(tmp_path / "epoch0.pte")
    assert not alarms(session)


def test_an_earlier_round_of_a_while_loop_is_not_stale(session, tmp_path):
    seeds = [1, 0]
    while seeds:
        (tmp_path / f"epoch{seeds[-1]}.pte").write_bytes(linear_program(seeds.pop()).buffer)
    run_file(tmp_path / "epoch0.pte")
    assert not alarms(session)


def test_an_earlier_round_of_a_comprehension_is_not_stale(session, tmp_path):
    programs = {seed: linear_program(seed).buffer for seed in (1, 2)}
    (tmp_path / "best.pte").write_bytes(programs[1])
    run_file(tmp_path / "best.pte")
    assert not alarms(session)
    assert [it.data["loop"] for it in session.find("export")] == ["seed=1", "seed=2"]


def test_a_comprehension_among_the_arguments_is_no_loop_around_the_export(session):
    torch.export.export(nn.Linear(4, 4), tuple(torch.ones(size) for size in [4]))
    assert not session.find("export")[0].data["in_a_loop"]


def test_an_earlier_lowering_in_the_same_round_is_stale(session, tmp_path):
    for name in ["model"]:
        (tmp_path / f"{name}.pte").write_bytes(linear_program(seed=1).buffer)
        (tmp_path / f"{name}-tuned.pte").write_bytes(linear_program(seed=2).buffer)
    run_file(tmp_path / "model.pte")
    assert [it.code for it in alarms(session)] == ["runtime.stale-program"]


@pytest.mark.parametrize("is_from_an_earlier_run", [True, False])
def test_the_file_of_another_model_is_not_stale(tmp_path, is_from_an_earlier_run):
    def write():
        (tmp_path / "encoder.pte").write_bytes(linear_program(seed=1).buffer)

    if is_from_an_earlier_run:
        write()
    with observatory.session() as session:
        if not is_from_an_earlier_run:
            write()
        linear_program(seed=2, outputs=64)
        run_file(tmp_path / "encoder.pte")
    assert not alarms(session)


def publish(seed, pte, folder, outputs=2):
    program = linear_program(seed, outputs, ExecutorchBackendConfig(external_constants=True))
    pte.write_bytes(program.buffer)
    folder.mkdir(exist_ok=True)
    program.write_tensor_data_to_file(folder)
    return pte, next(folder.glob("*.ptd"))


@takes_a_ptd
@pytest.mark.parametrize("folders", [("de", "fr"), ("assets", "assets")])
def test_models_with_one_pte_are_told_apart_by_their_weights(session, tmp_path, folders):
    files = [publish(seed, tmp_path / f"{seed}.pte", tmp_path / it) for seed, it in enumerate(folders)]
    first, second = (run_file(pte, data_path=ptd)[0] for pte, ptd in files)
    assert [it.code for it in alarms(session)] == (["runtime.wrong-data"] if first.equal(second) else [])
    assert first.equal(second) == (folders[0] == folders[1])


@takes_a_ptd
def test_one_pte_may_be_run_with_the_weights_of_each_model(session, tmp_path):
    files = [publish(seed, tmp_path / "model.pte", tmp_path / str(seed)) for seed in range(3)]
    for pte, ptd in files[1:]:
        run_file(pte, data_path=ptd)
    assert not alarms(session)


@takes_a_ptd
def test_the_weights_of_an_earlier_run_are_the_cause_of_a_wrong_answer(tmp_path):
    _, old = publish(1, tmp_path / "model.pte", tmp_path / "old")
    with observatory.session() as session:
        pte, _ = publish(2, tmp_path / "model.pte", tmp_path / "new")
        run_file(pte, data_path=old)
    assert [it.code for it in alarms(session)] == ["runtime.wrong-data", "accuracy.runtime"]


@takes_a_ptd
def test_a_ptd_that_another_model_overwrote_is_the_cause_of_a_failed_load(session, tmp_path):
    pte, ptd = publish(1, tmp_path / "encoder.pte", tmp_path)
    publish(2, tmp_path / "decoder.pte", tmp_path, outputs=5)
    with pytest.raises(RuntimeError):
        run_file(pte, data_path=ptd)
    assert alarms(session)[0].code == "runtime.wrong-data"


@pytest.mark.qnn
def test_the_emulator_is_labelled_for_a_program_from_elsewhere(tmp_path):
    (tmp_path / "model.pte").write_bytes(to_qnn(export(), None).to_executorch().buffer)
    with observatory.session() as session:
        Runtime.get().load_program(tmp_path / "model.pte").load_method("forward").execute(example())
    assert session.find("inference")[0].data["label"] == "HTP emulator"


def test_a_missing_kernel_is_traced_to_the_model(session):
    unchecked = EdgeCompileConfig(_check_ir_validity=False)
    with pytest.raises(RuntimeError):
        load(to_edge(export(Apply(lambda x: x.digamma())), compile_config=unchecked).to_executorch())

    [found] = alarms(session)
    assert (found.code, found.where.module) == ("runtime.missing-kernel", "mix.1")
    assert "digamma" in session.record(found.record).log


def test_a_missing_backend_is_named(session):
    with pytest.raises(RuntimeError):
        load(to_edge(export()).to_backend(ToyPartitioner("addmm")).to_executorch())
    assert "ToyBackend" in finding(session, "runtime.missing-backend").title


def test_a_missing_method_lists_those_there_are(session, program):
    with pytest.raises(KeyError):
        load(program, "decode")
    assert "`forward`" in finding(session, "runtime.missing-method").fix


def test_a_kernel_that_fails_is_traced_through_the_native_log(session):
    model = nn.Sequential(nn.Embedding(5, 3)).eval()
    program = to_edge(torch.export.export(model, (torch.tensor([1, 2]),))).to_executorch()
    with pytest.raises(RuntimeError):
        load(program).execute([torch.tensor([1, 9])])

    found = finding(session, "runtime.failed")
    assert found.where.module == "0" and "embedding" in found.title and "InvalidArgument" in found.detail


def test_a_truncated_file_is_said_to_be_no_whole_pte(session, program):
    with pytest.raises(RuntimeError):
        Runtime.get().load_program(program.buffer[:200])
    title = finding(session, "runtime.failed").title
    assert "is cut short" in title or "not a whole `.pte`" in title  # By its log, or else by its code.


def test_a_load_that_dies_for_want_of_a_delegates_weights_is_explained(tmp_path):
    def run():
        faulthandler.disable()
        with observatory.session(path=tmp_path / "run.obs"):
            pte, _ = with_a_delegates_ptd(nn.Linear(4, 4), tmp_path, "weights")
            loaded(pte.read_bytes())

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join()
    [session] = observatory.open(tmp_path / "run.obs")
    assert process.exitcode and "`weights.ptd`" in finding(session, "runtime.missing-data").title
