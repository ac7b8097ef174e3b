"""Loops over `execute`, on a hand-written decoder."""

import base64
import json
import re
import zlib

import pytest
import torch
from executorch.exir import ExecutorchBackendConfig
from executorch.exir.passes import MemoryPlanningPass
from executorch.runtime import Runtime

import observatory
from observatory.schema.generation import Generation
from observatory.views.source import record_views
from tests.support import decoders
from tests.support.decoders import CONTEXT, PROMPT, Decoder, exported, feed, generate, lowered
from tests.support.models import alarms, loaded


@pytest.fixture
def pte(session):
    return lowered(exported(Decoder()), get_max_context_len=CONTEXT)


def generations(session):
    session.findings  # noqa: B018 - it ends the open ones and compares them
    return [(record, record.read(Generation)) for record in session.find("generation")]


def float_logits(tokens):
    """Of each token, with no cache that is carried from call to call."""
    return torch.cat(
        [Decoder()(torch.tensor(tokens[: end + 1]), torch.arange(end + 1))[-1:] for end in range(len(tokens))]
    )


def test_each_generation_is_a_record_with_its_calls_beneath_it(session, pte):
    method = loaded(pte)
    generate(method, 6)
    generate(method, 3, prompt=[7, 8])

    (first, data), (second, later) = generations(session)
    assert [len(it.children) for it in (first, second)] == [6, 3]
    assert {it.kind for it in first.children} == {"inference"}
    assert (data.prompt_tokens, data.generated_tokens, data.filled, data.context) == (5, 6, 10, CONTEXT)
    assert data.first_token_ms == pytest.approx(1e3 * first.children[0].seconds)
    assert data.tokens_per_second == pytest.approx(5 / sum(it.seconds for it in first.children[1:]))
    assert [it.position for it in later.steps] == [2, 3, 4]
    assert all(it.same_top and it.sqnr > 100 and abs(it.kl) < 1e-6 for it in (*data.steps, *later.steps))
    assert (alarms(session), session.unchecked, data.departure, data.unwritten) == ([], [], None, [])


def test_a_generation_that_is_longer_than_what_is_compared_says_so(monkeypatch):
    """The accuracy lens stops sooner, and leaves it to this one to say what went unchecked."""
    monkeypatch.setattr("observatory.pipeline.keeping.shipped._MOST_CALLS_WITH_STATE", 3)
    with observatory.session(config={"generation": {"steps": 4}}) as session:
        pte = lowered(exported(Decoder()), get_max_context_len=CONTEXT)
        method = loaded(pte)
        generate(method, 4)
        assert session.unchecked == []
        generate(method, 5)
    [why] = session.unchecked
    assert "only partly compared" in why and "`generation.steps`" in why and not alarms(session)


def test_a_prompt_that_the_model_knows_by_heart_is_still_the_prompt(session, pte):
    known = PROMPT[:1] + generate(loaded(pte), 3, prompt=PROMPT[:1])
    method = loaded(pte)

    def next_token(token, position):
        return int(feed(method, [token], position).argmax())

    for position, token in enumerate(known):
        answer = [next_token(token, position)]
    while len(answer) < 5:
        answer.append(next_token(answer[-1], position + len(answer)))

    (_, by_one_loop), (_, data) = generations(session)
    assert (data.prompt_tokens, data.generated_tokens, data.remarks) == (4, 5, [])
    assert "an estimate" in by_one_loop.remarks[0]


def test_a_stuck_position_is_traced_to_the_token_the_layer_and_the_cache_entry(session, pte):
    method = loaded(pte)
    tokens = generate(method, 10, advance=lambda position, fed: fed)

    [finding], [(_, data)] = alarms(session), generations(session)
    assert finding.code == "generation.position" and "`pos` should be 6. It is 1" in finding.detail
    assert finding.where.file == decoders.__file__

    wanted = float_logits(PROMPT + tokens[:-1])[len(PROMPT) - 1 :].log_softmax(-1)
    gaps = wanted.max(-1).values - wanted[range(10), tokens]
    is_likely = (wanted.topk(5).indices == torch.tensor(tokens)[:, None]).any(-1)
    assert data.departure.step == int(((gaps > torch.tensor(2.0).log()) | ~is_likely).nonzero()[0])
    assert [it.same_top for it in data.steps] == (gaps == 0).tolist()
    assert (data.departure.layer, data.departure.cache, data.departure.entry) == ("attn", "attn.keys", 1)

    again = loaded(pte)
    feed(again, PROMPT, 0), feed(again, tokens[:1], 5)
    got = feed(again, tokens[1:2], 1).log_softmax(-1)
    kl = torch.nn.functional.kl_div(got, wanted[2], log_target=True, reduction="sum")
    assert data.steps[2].kl == pytest.approx(float(kl), rel=1e-3)


def test_wrong_positions_are_told_from_those_that_rightly_go_back(session, pte):
    def verdict(loop):
        loop(loaded(pte))
        return [
            it.misplaced and (it.misplaced.position, it.misplaced.expected) for _, it in generations(session)
        ]

    def benchmark(method):
        for token in range(30):
            feed(method, [token], 0)

    def prefix_is_reused(method):
        feed(method, PROMPT, 0)
        for question in ([1, 2, 3], [4, 5]):
            feed(method, [int(feed(method, question, 5).argmax())], 5 + len(question))

    def speculates(method):
        position, token = 5, int(feed(method, PROMPT, 0).argmax())
        for _ in range(4):
            logits = method.execute([torch.tensor([token, 1, 2]), torch.arange(position, position + 3)])[0]
            position, token = position + 1, int(logits[0].argmax())

    def pads(method):
        logits = method.execute([torch.tensor([*PROMPT, 0, 0, 0]), torch.arange(8)])[0]
        feed(method, [int(logits[4].argmax())], 5)

    def token_by_token(method):
        for prompt in (PROMPT, PROMPT[::-1]):
            tokens = list(prompt)
            for position in range(9):
                top = int(feed(method, [tokens[position]], position).argmax())
                tokens += [top] * (position >= 4)

    for healthy in (benchmark, prefix_is_reused, speculates, pads, token_by_token):
        assert not any(verdict(healthy)), healthy.__name__
    assert [it.prompt_tokens for _, it in generations(session)[-2:]] == [5, 5]
    assert alarms(session) == []

    wrong = {
        (6, 5): lambda position, fed: position + fed + 1,
        (1, 5): lambda position, fed: position + 1,
        (0, 5): lambda position, fed: 0,
        (5, 6): lambda position, fed: 5,
    }
    for expected, advance in wrong.items():
        assert verdict(lambda method, advance=advance: generate(method, 6, advance))[-1] == expected


def test_a_full_context_explains_the_runtimes_failure(session, pte):
    with pytest.raises(RuntimeError):
        generate(loaded(pte), CONTEXT)
    cause, effect = alarms(session)
    assert (cause.code, effect.code, effect.follows) == (
        "generation.context-full",
        "runtime.failed",
        cause.code,
    )
    assert f"1 token at position {CONTEXT}" in cause.detail


def test_a_program_from_elsewhere_has_its_positions_checked_and_says_what_is_not(tmp_path):
    pte = lowered(exported(Decoder()))
    with observatory.session(path=tmp_path / "run.obs") as session:
        generate(loaded(pte), 5, advance=lambda position, fed: fed)
        assert [it.code for it in alarms(session)] == ["generation.position"]
        assert any("not compared with PyTorch" in why for why in session.unchecked)


class Counting(Decoder):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(1))

    def forward(self, tokens, pos):
        self.seen.add_(1)
        return super().forward(tokens, pos) / self.seen


def test_a_counter_that_is_read_before_it_is_written_is_named_and_its_fix_works(session):
    generate(loaded(lowered(exported(Counting()))), 3)
    finding = alarms(session)[0]
    assert finding.code == "generation.state-unwritten"
    assert "`seen`" in finding.title and "keys" not in finding.title

    namespace = {}
    exec(re.search(r"```python\n(.*)```", finding.fix, re.DOTALL)[1], namespace)
    generate(loaded(lowered(exported(Counting()), namespace["config"])), 3)
    _, mended = generations(session)[-1]
    assert mended.unwritten == [] and min(it.sqnr for it in mended.steps) > 100


def prefill_then_decode(pte):
    program = Runtime.get().load_program(pte)
    token = int(feed(program.load_method("prefill"), PROMPT, 0).argmax())
    for position in range(5, 9):
        token = int(feed(program.load_method("decode"), [token], position).argmax())


def test_methods_that_share_a_cache_are_one_sequence_and_those_that_do_not_are_told(session):
    def methods():
        return {"prefill": exported(Decoder()), "decode": exported(Decoder())}

    sharing = ExecutorchBackendConfig(memory_planning_pass=MemoryPlanningPass(share_mutable_buffers=True))
    prefill_then_decode(lowered(methods(), sharing))
    [(record, data)] = generations(session)
    assert [it.data["method"] for it in record.children] == ["prefill", *["decode"] * 4]
    assert len(data.steps) == 5 and min(it.sqnr for it in data.steps) > 100 and alarms(session) == []

    prefill_then_decode(lowered(methods()))
    assert alarms(session)[0].code == "generation.state-not-shared"


class Drifting(Decoder):
    def forward(self, tokens, pos):
        # As a table that was cut short for the export would.
        return super().forward(tokens, pos) * (1 + 0.3 * (pos[:, None] >= 20) * torch.compiler.is_exporting())


def test_error_that_grows_with_the_position_is_found_with_where_it_begins(session):
    generate(loaded(lowered(exported(Drifting()))), 30)
    [finding] = [it for it in alarms(session) if it.code.startswith("generation.")]
    assert finding.code == "generation.drift" and "from position 21 on" in finding.detail


class WordTokenizer:
    def decode(self, ids):
        return "".join(f" word{it}" for it in ids)


def answers_in(report):
    data = json.loads(re.search(r'id="observatory-data">(.*?)</script>', report.read_text())[1])
    return " ".join(zlib.decompress(base64.b64decode(it)).decode() for it in data.values())


@pytest.mark.parametrize("asked", [False, True])
def test_text_is_shown_live_and_leaves_the_process_only_if_asked(tmp_path, asked):
    tokenizer = WordTokenizer()
    with observatory.session(path=tmp_path / "run.obs", config={"generation": {"text": asked}}) as session:
        tokens = generate(loaded(lowered(exported(Decoder()))), 4)
        [(record, _)] = generations(session)
        strip = record_views(session, record.id)[0]
        report = session.report(tmp_path / "report.html")

    assert (strip.prompt, "".join(it.text for it in strip.tokens)) == tuple(
        map(tokenizer.decode, (PROMPT, tokens))
    )
    assert [side[0].text for side in strip.tokens[0].sides] == [tokenizer.decode(tokens[:1])] * 2
    stored = observatory.open(tmp_path / "run.obs")[-1]
    assert ("word222" in json.dumps([it.data for it in stored.records])) == asked
    assert ("word222" in answers_in(report)) == asked
    assert len(record_views(stored, record.id)[0].tokens) == 4


def test_a_classifier_of_tokens_is_no_decoder(session):
    model = torch.nn.Sequential(torch.nn.Embedding(300, 8), torch.nn.Linear(8, 300)).eval()
    loaded(lowered(torch.export.export(model, (torch.arange(4),)))).execute([torch.arange(4)])
    assert generations(session) == []


def test_a_loop_over_embeddings_is_silent_until_its_position_strays(session):
    count = torch.export.Dim("count", min=1, max=16)
    example, sizes = (torch.ones(4, decoders.WIDTH), torch.arange(4)), ({0: count}, {0: count})
    method = loaded(lowered(torch.export.export(Decoder().attn, example, dynamic_shapes=sizes)))

    def call(*positions):
        method.execute([torch.randn(len(positions), decoders.WIDTH), torch.tensor(positions)])

    for positions in ((0, 1, 2), (3,), (4,), (0, 1), (2,)):
        call(*positions)
    assert session.unchecked == []
    call(2)
    [why] = session.unchecked
    assert "`forward` was given position 2, which does not go on" in why
    assert record_views(session, session.find("generation")[0].id) and session.view("generation")


def test_of_a_batch_only_the_first_sequence_is_said_to_be_compared(session):
    model, tokens = (
        torch.nn.Sequential(torch.nn.Embedding(300, 8), torch.nn.Linear(8, 300)).eval(),
        torch.arange(8).view(2, 4),
    )
    loaded(lowered(torch.export.export(model, (tokens,)), get_vocab_size=300)).execute([tokens])
    [why] = session.unchecked
    assert "only partly compared" in why and "first sequence of its batch" in why
