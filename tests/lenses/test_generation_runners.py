"""`MultimodalRunner`, and a runner over adb, on a hand-written decoder."""

import importlib
import json
import re
import subprocess
from types import SimpleNamespace

import pytest
import torch
from executorch.exir import ExecutorchBackendConfig, to_edge
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch import nn

import observatory
from observatory.views.source import record_views
from tests.support.decoders import CONTEXT, VOCABULARY, WIDTH, Decoder, lowered, news, write_tokenizer

pytestmark = pytest.mark.slow

PIXELS = torch.linspace(-2, 2, 3 * 2 * 4).reshape(1, 3, 2, 4)
SOUND = torch.linspace(1, -1, 2 * 8).reshape(1, 2, 8)


class Batched(Decoder):
    def forward(self, tokens, pos):
        return super().forward(tokens[0], pos)[None]


class OfEmbeddings(Decoder):
    def forward(self, embeddings, pos):
        return 6 * self.head(self.attn(embeddings[0], pos))[None]


class Encoder(nn.Linear):
    def __init__(self, is_faulty=False):
        torch.manual_seed(1)
        super().__init__(8, WIDTH)
        self.is_faulty = is_faulty

    def forward(self, values):
        sign = -8 if self.is_faulty and torch.compiler.is_exporting() else 8
        return sign * super().forward(values.reshape(1, -1, 8))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runners")
    count = torch.export.Dim("count", min=1, max=16)
    ids, shapes = torch.ones(1, 3, dtype=torch.long), ({1: count}, {0: count})
    constants = {"get_max_seq_len": 16, "get_max_context_len": CONTEXT, "get_eos_ids": [999]}

    def save(name, methods):
        config = ExecutorchBackendConfig(passes=[InitializedMutableBufferPass(["keys"])])
        (folder / name).write_bytes(
            lowered(methods, config, use_kv_cache=True, enable_dynamic_shape=True, **constants)
        )

    with observatory.session(path=folder / "run.obs") as session:
        export = torch.export.export
        save("text.pte", export(Batched(), (ids, torch.arange(3)), dynamic_shapes=shapes))
        example = (torch.ones(1, 3, WIDTH), torch.arange(3))
        methods = {
            "token_embedding": export(Decoder().embed, (ids,), dynamic_shapes=shapes[:1]),
            "vision_encoder": export(Encoder().eval(), (PIXELS,)),
            "audio_encoder": export(Encoder(is_faulty=True).eval(), (SOUND,)),
            "text_decoder": export(OfEmbeddings(), example, dynamic_shapes=shapes),
        }
        save("multimodal.pte", methods)
        tokenizer = write_tokenizer(folder / "tokenizer.json", VOCABULARY)
        session.findings  # noqa: B018 - the ladders come before any test's news
        yield SimpleNamespace(session=session, folder=folder, tokenizer=tokenizer)


@pytest.fixture
def native():
    return importlib.import_module("executorch.extension.llm.runner")


def ids_of(made, pieces):
    from tokenizers import Tokenizer

    return [Tokenizer.from_file(made.tokenizer).token_to_id(it.replace(" ", "Ġ")) for it in pieces]


def likeliest(*parts):
    """The float model's highest probability after these ids and embeddings, in one call."""
    model = OfEmbeddings()
    whole = torch.cat([it if torch.is_tensor(it) else model.embed(torch.tensor([it])) for it in parts], 1)
    return pytest.approx(float(model(whole, torch.arange(whole.shape[1]))[0, -1].softmax(-1).max()), rel=1e-3)


def shown(made, new):
    return record_views(made.session, new.record.id)[0]


def multimodal(made, native):
    return native.MultimodalRunner(str(made.folder / "multimodal.pte"), made.tokenizer)


def test_a_multimodal_runners_sampled_tokens_are_fed_to_the_float_encoder_and_decoder(made, native):
    runner, pieces = multimodal(made, native), []
    with news(made.session) as new:
        runner.prefill([native.make_token_input([5, 6])])
        inputs = [native.make_image_input(PIXELS), native.make_text_input("abcd")]
        runner.generate(inputs, native.GenerationConfig(max_new_tokens=5, temperature=1.0), pieces.append)

    data, answer = new.data, pieces[1:]
    assert (data.made_by, data.generated_tokens, data.filled) == ("MultimodalRunner", 5, 2 + 3 + 4 + 4)
    assert (new.alarms, data.unchecked, [it.position for it in data.steps]) == ([], "", [9, 10, 11, 12, 13])
    assert min(it.sqnr for it in data.steps) > 100
    fed = ids_of(made, [*"abcd", *answer[:-1]])
    assert data.steps[-1].reference[0].probability == likeliest([5, 6], Encoder()(PIXELS).detach(), fed)
    assert (shown(made, new).prompt, [it.text for it in shown(made, new).tokens]) == ("[image]abcd", answer)


def test_a_whole_text_is_cut_into_tokens_and_a_departure_is_traced_to_its_encoder(made, native):
    inputs = [native.make_audio_input(SOUND), native.make_text_input("ab")]
    with news(made.session) as new:
        text = multimodal(made, native).generate_text(
            inputs, native.GenerationConfig(max_new_tokens=6, temperature=0)
        )
    assert "ab" + "".join(it.text for it in shown(made, new).tokens) == text
    assert (len(new.data.steps), new.data.unchecked, new.data.departure.layer) == (6, "", "audio_encoder")


@pytest.fixture
def over_adb(made, native, tmp_path, monkeypatch, capfd):
    """A script plays adb. The device prints what the real runner has printed here, after `spoil`."""
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    (tmp_path / "adb").write_text(f'#!/bin/sh\ncase "$*" in *llama_main*) cat {tmp_path}/printed;; esac\n')
    (tmp_path / "adb").chmod(0o755)

    def run(
        temperature,
        spoil=lambda printed, pieces: printed,
        pushed=("text.pte", "tokenizer.json"),
        model="text.pte",
    ):
        pieces, config = [], native.GenerationConfig(max_new_tokens=7, temperature=temperature)
        capfd.readouterr()
        runner = native.TextLLMRunner(str(made.folder / "text.pte"), made.tokenizer)
        runner.generate("my diary", config, pieces.append)
        (tmp_path / "printed").write_text(spoil(capfd.readouterr().out, pieces))
        flags = f"--model_path {model} --tokenizer_path=tokenizer.json --temperature {temperature}"
        with news(made.session) as new:
            subprocess.run(["adb", "shell", "rm -rf /data/llm"], check=True)
            subprocess.run(["adb", "push", *pushed, "/data/llm"], cwd=made.folder, check=True)
            command = f"cd /data/llm && ./llama_main {flags} --prompt 'my diary'"
            subprocess.run(["adb", "shell", command], capture_output=True, check=True)
        return new, pieces[1:]

    return run


def test_a_devices_greedy_text_is_compared_token_by_token_and_not_stored(made, over_adb):
    new, pieces = over_adb(0)
    assert (new.data.made_by, new.alarms, new.data.unchecked) == ("llama_main over adb", [], "")
    assert [it.text for it in shown(made, new).tokens] == pieces and len(new.data.steps) == 7
    assert new.data.steps[-1].reference[0].probability == likeliest(ids_of(made, [*"my diary", *pieces[:-1]]))
    assert "diary" not in json.dumps([[it.name, it.data, it.log] for it in made.session.records])


def test_the_method_and_the_data_files_that_llama_main_was_given_are_replayed(made, over_adb):
    other, count = Batched(), torch.export.Dim("count", min=1, max=16)
    other.head.weight.neg_()
    example, shapes = (torch.ones(1, 3, dtype=torch.long), torch.arange(3)), ({1: count}, {0: count})
    methods = {
        "forward": torch.export.export(other, example, dynamic_shapes=shapes),
        "decode": torch.export.export(Batched(), example, dynamic_shapes=shapes),
    }
    constants = {"get_max_seq_len": 16, "get_max_context_len": CONTEXT, "get_eos_ids": [999]}
    # The methods' heads have one name and two values, so those stay inside.
    files = {"p_embed_weight": "a", "p_attn_proj_weight": "b"}
    config = ExecutorchBackendConfig(
        passes=[InitializedMutableBufferPass(["keys"])], external_constants=lambda node: files.get(node.name)
    )
    program = to_edge(methods, constant_methods=constants).to_executorch(config)
    (made.folder / "two.pte").write_bytes(program.buffer)
    program.write_tensor_data_to_file(str(made.folder))
    new, pieces = over_adb(
        0,
        pushed=["two.pte", "a.ptd", "b.ptd", "tokenizer.json"],
        model="two.pte --method_name decode --data_paths a.ptd,b.ptd",
    )
    assert (new.alarms, new.data.unchecked) == ([], "")
    assert [it.text for it in shown(made, new).tokens] == pieces and len(new.data.steps) == 7


def test_a_device_that_writes_another_text_than_its_program_is_found_at_the_token(over_adb):
    def babbles(printed, pieces):
        """The first piece is the prompt."""
        return printed.replace("".join(pieces), "".join(pieces[:3]) + "€ € €")

    new, _ = over_adb(0, babbles)
    assert [(it.code, it.title[:12]) for it in new.alarms] == [("generation.device-differs", "From token 3")]


@pytest.mark.parametrize(
    ("how", "why"),
    [
        ({"temperature": 0.8}, "only partly .* `--temperature 0`"),
        ({"pushed": ["text.pte"]}, "not compared .* `--tokenizer_path` was not pushed"),
        ({"spoil": lambda printed, _: printed.replace("my diary", "")}, "not compared .* does not repeat"),
        (
            {"spoil": lambda printed, _: printed.replace('"prompt_tokens":8', '"prompt_tokens":15')},
            "not compared .* other tokens of the prompt",
        ),
    ],
)
def test_what_a_devices_text_does_not_tell_is_said_to_be_unchecked(made, over_adb, how, why):
    new, _ = over_adb(**{"temperature": 0, **how})
    assert new.alarms == [] and any(re.search(why, it) for it in made.session.unchecked)
