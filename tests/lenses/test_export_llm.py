"""A tiny Llama through `export_llm`, and ExecuTorch's native runners. It is lowered once."""

import json
import re
from types import SimpleNamespace

import pytest
import torch

import observatory
from observatory.analysis.programs import ladders
from observatory.views.source import record_views
from tests.support import processes
from tests.support.decoders import news, write_tokenizer
from tests.support.models import alarms

pytestmark = pytest.mark.slow

PARAMS = {"dim": 64, "hidden_dim": 128, "n_heads": 2, "n_layers": 1, "norm_eps": 1e-5, "vocab_size": 128}
PROMPT = [1, 17, 103, 88, 41, 9]


def checkpoint(folder, dtype=torch.float32):
    """The float model, and a config for it."""
    from executorch.examples.models.llama.llama_transformer import construct_transformer
    from executorch.examples.models.llama.model_args import ModelArgs
    from executorch.extension.llm.custom_ops import custom_ops  # noqa: F401
    from executorch.extension.llm.export.config.llm_config import LlmConfig
    from executorch.kernels import quantized  # noqa: F401

    torch.manual_seed(0)
    model = construct_transformer(ModelArgs(**PARAMS, max_seq_len=32, max_context_len=32)).eval()
    weights = {name: it.to(dtype) for name, it in model.state_dict().items()}
    model.load_state_dict(weights)
    torch.save(weights, folder / "checkpoint.pth")
    (folder / "params.json").write_text(json.dumps(PARAMS))
    config = LlmConfig()
    config.base.checkpoint, config.base.params = str(folder / "checkpoint.pth"), str(folder / "params.json")
    config.model.use_kv_cache = config.model.use_sdpa_with_kv_cache = True
    config.quantization.qmode, config.quantization.group_size = "8da4w", 32
    config.backend.xnnpack.enabled = True
    config.export.max_seq_length, config.export.max_context_length = 16, 32
    config.export.output_name = str(folder / "model.pte")
    return model.requires_grad_(False), config


def transformed(config):
    from executorch.examples.models.llama.export_llama_lib import _prepare_for_llama_export

    return _prepare_for_llama_export(config)


def follow(finding, config):
    """Makes the setting that a fix names."""
    exec("config." + re.search(r"`([\w.]+ = [^`]+)`", finding.fix)[1], {"config": config})


def test_linears_that_the_group_size_skips_are_named_with_their_cost_and_the_fix_works(session, tmp_path):
    model, config = checkpoint(tmp_path)
    config.quantization.group_size = None
    transformed(config)

    [finding] = alarms(session)
    narrow = [it for it in model.modules() if isinstance(it, torch.nn.Linear) and it.in_features == 64]
    assert finding.code == "transforms.layers-skipped" and f"{len(narrow)} of 8 linears" in finding.title
    assert f"They take {sum(it.weight.nbytes for it in narrow) / 1e3:.0f} kB" in finding.detail
    assert "`--group_size 64`" in finding.fix

    follow(finding, config)
    linears = [it for it in transformed(config).model.modules() if isinstance(it, torch.nn.Linear)]
    assert len(linears) == 8 and all(type(it.weight).__module__.startswith("torchao") for it in linears)
    assert alarms(session) == [finding]


def test_a_transform_that_spoils_the_model_is_named_with_its_module(session, tmp_path):
    def forgets_the_norm(model):
        model.layers[0].ffn_norm = torch.nn.Identity()
        model.layers[0].feed_forward.w2.weight.data.mul_(20)
        return model

    _, config = checkpoint(tmp_path)
    config.quantization.qmode, config.model.enable_dynamic_shape = None, False
    transformed(config).source_transform([forgets_the_norm]).export()

    [finding] = alarms(session)
    assert finding.code == "accuracy.transform" and "`forgets_the_norm`" in finding.title
    assert finding.where.module.startswith("layers.0.f")


@pytest.fixture(scope="module")
def llm(tmp_path_factory):
    from executorch.examples.models.llama.export_llama_lib import export_llama

    folder = tmp_path_factory.mktemp("llm")
    model, config = checkpoint(folder, torch.bfloat16)
    config.quantization.embedding_quantize, config.model.quantize_kv_cache = "8,0", True
    config.quantization.qmode, config.backend.xnnpack.enabled = "int8", False  # XNNPACK would take a minute.
    with observatory.session(path=folder / "llm.obs") as session:
        export_llama(config)
        tokenizer = write_tokenizer(folder / "tokenizer.json", PARAMS["vocab_size"])
        yield SimpleNamespace(
            session=session, model=model, pte=config.export.output_name, tokenizer=tokenizer
        )


def run(llm, prompt, pieces=None, tokenizer=None, **settings):
    from executorch.extension.llm.runner import GenerationConfig, TextLLMRunner

    runner = TextLLMRunner(llm.pte, tokenizer or llm.tokenizer)
    runner.generate(prompt, GenerationConfig(**settings), None if pieces is None else pieces.append)
    return runner


def test_the_ladder_starts_at_the_float_model_and_has_a_rung_for_each_transform(llm):
    from executorch.runtime import Runtime

    method = Runtime.get().load_program(llm.pte).load_method("forward")
    tokens, fresh, pairs = [], PROMPT, []
    for _ in range(12):
        logits = method.execute([torch.tensor([fresh]), torch.tensor([len(tokens)])])[0]
        tokens += fresh
        pairs.append(torch.stack([llm.model(torch.tensor([tokens])), logits]))
        fresh = [int(logits.argmax())]
    expected, actual = torch.cat(pairs, 1)
    sqnr = 10 * torch.log10(expected.square().sum() / (expected - actual).square().sum())

    assert alarms(llm.session) == []
    _, ladder = ladders(llm.session)[-1]
    names = [rung.name for rung in ladder.rungs]
    assert (
        names[:5] == ["eager", "embedding", "linears", "custom SDPA", "custom cache"]
        and "quantized cache" in names
    )
    assert ladder.sqnr == pytest.approx(float(sqnr), abs=0.05) and ladder.omissions == []
    costs = (
        llm.session.view("transforms").to_frame("Source transforms").set_index("transform")["own SQNR, dB"]
    )
    assert 30 < costs["quantized cache"] < 80 < 100 < costs["custom SDPA"]


def test_a_text_runner_is_recorded_and_its_sampled_tokens_are_fed_to_the_reference(llm):
    from tokenizers import Tokenizer

    pieces = []
    with news(llm.session) as new:
        run(llm, "my secret", pieces, max_new_tokens=8, temperature=1.0)

    data = new.data
    assert (new.alarms, data.made_by, data.unchecked) == ([], "TextLLMRunner", "")
    assert (data.prompt_tokens, data.generated_tokens, data.filled, data.context) == (9, 8, 16, 32)
    assert [(it.name, it.data["tokens"]) for it in new.record.children] == [("prefill", 9), ("decode", 7)]
    assert [it.text for it in record_views(llm.session, new.record.id)[0].tokens] == pieces[1:]

    tokenizer = Tokenizer.from_file(llm.tokenizer)
    ids = tokenizer.encode("my secret").ids + [
        tokenizer.token_to_id(it.replace(" ", "Ġ")) for it in pieces[1:-1]
    ]
    likeliest = llm.model(torch.tensor([ids])).softmax(-1).max()
    assert data.steps[-1].reference[0].probability == pytest.approx(float(likeliest), rel=1e-3)
    assert b"my secret" not in llm.session.path.read_bytes()


def test_a_second_turn_goes_on_from_the_first_until_the_runner_is_reset(llm):
    from executorch.extension.llm.runner import GenerationConfig

    config = GenerationConfig(max_new_tokens=3, temperature=0)
    with news(llm.session) as second:
        runner = run(llm, "abc", max_new_tokens=4, temperature=0)
        runner.generate("de", config)
    with news(llm.session) as fresh:
        runner.reset()
        runner.generate("de", config)
    assert (second.data.filled, [it.position for it in second.data.steps]) == (10, [8, 9, 10])
    assert (fresh.data.filled, [it.position for it in fresh.data.steps]) == (4, [2, 3, 4])


@pytest.mark.parametrize(
    ("length", "code", "words"),
    [
        (20, "generation.prompt-too-long", "20 tokens is past the exported bound of 15.*max_seq_length = 32"),
        (40, "generation.context-full", "40 tokens at position 0.*max_context_length = 64"),
        (10, "generation.context-full", "ends at position 10.*max_new_tokens"),
    ],
)
def test_a_bare_generation_failed_gets_its_reason(llm, length, code, words):
    with news(llm.session) as new, pytest.raises(RuntimeError, match="Generation failed"):
        run(llm, "z" * length, max_new_tokens=100, temperature=0)
    [finding] = new.alarms
    assert finding.code == code and re.search(words, f"{finding.title} {finding.detail} {finding.fix}")
    assert "zzzz" not in new.record.log


def test_any_other_failure_is_explained_by_the_native_log(llm):
    with news(llm.session) as new, pytest.raises(RuntimeError, match=r"^Generation failed"):
        run(llm, "", max_new_tokens=2)
    [finding] = new.alarms
    assert finding.code == "generation.failed" and "Empty prompt requires a prior prefill" in finding.title


def test_an_error_of_the_users_callback_is_not_laid_on_the_runner(llm):
    def gives_up(piece):
        raise RuntimeError("enough")

    with news(llm.session) as new, pytest.raises(RuntimeError, match="enough"):
        run(llm, "abc", SimpleNamespace(append=gives_up), max_new_tokens=2)
    assert [it.code for it in new.alarms if it.code.startswith("generation.")] == []


def test_sampled_tokens_that_no_callback_heard_are_said_to_be_unknown(llm):
    with news(llm.session) as new:
        run(llm, "abc", max_new_tokens=3, temperature=1.0)
    assert len(new.data.steps) == 3
    assert any("only partly" in why and "token_callback" in why for why in llm.session.unchecked)


def test_another_models_tokenizer_is_told(llm, tmp_path):
    with news(llm.session) as new:
        run(llm, "abc", tokenizer=write_tokenizer(tmp_path / "other.json", 100), max_new_tokens=2)
    assert [it.title for it in new.alarms] == ["The tokenizer has 100 tokens, and the model 128"]


def test_kernels_that_were_not_imported_are_named_and_the_fix_works(llm, tmp_path):
    def outcome(imports):
        (tmp_path / "chat.py").write_text(
            f"{imports}\nfrom executorch.extension.llm.runner import GenerationConfig, TextLLMRunner\n"
            f"TextLLMRunner({llm.pte!r}, {llm.tokenizer!r}).generate('abc', GenerationConfig(max_new_tokens=2))"
        )
        code = processes.warm("run", "-o", "chat.obs", "chat.py", cwd=tmp_path).returncode
        return code, alarms(observatory.open(tmp_path / "chat.obs")[-1])

    code, [finding] = outcome("")
    assert (code, finding.code) == (
        1,
        "generation.missing-kernels",
    ) and "EXECUTORCH_BUILD_KERNELS_LLM" in finding.fix
    assert outcome(re.search(r"```python\n(.*?)```", finding.fix, re.DOTALL)[1]) == (0, [])
