import contextlib
import shlex
import sqlite3
import subprocess
import sys
import zlib

import pytest

import observatory
from observatory.lens import Lens, hook
from observatory.recording.masking import Secrets
from observatory.views.markdown import session_markdown
from tests.support import toy

X = "s3cr3t-Va1ue"
SPELLINGS = [
    ["--secret-key", X],
    ["--hfToken", X],
    [f"+hub.token={X}"],
    [f"--db_password={X}"],
    [f"HF_TOKEN={X}"],
    [f"https://me:{X}@example.invalid/model.git"],
    [f"--url=https://example.invalid/a?access_token={X}"],
    [f"https://{X}@example.invalid/model.git"],
    [f"https://{X}0123456789:x-oauth-basic@example.invalid/model.git"],
    [f"--url=https://example.invalid/m.pt?sv=2024&sig={X}&sp=r"],
    [f"https://example.invalid/m.pt?X-Amz-Signature={X}"],
    [f"https://example.invalid/m.pt?download=true&ticket={X}"],
    ["--sas", f"?sig={X}"],
    ["--user_prompt", f"my diary {X}"],
    ["--prompts", "one", X],
    [f"--negative-prompt=my diary {X}"],
    [f"prompt=my diary {X}"],
    [f"+generation.prompt={X}"],
    ["-password", X],
    [f"PGPASSWORD={X}"],
    [f"--env=AWS_SECRET_ACCESS_KEY={X}"],
    ["--api-key", f"two words {X}"],
    ["--header", f"Authorization: Bearer {X}"],
    ["--config", f'{{"apiKey": "{X}", "size": 2}}'],
]
HARMLESS = [
    "--max_tokens 128",
    "--tokenizer_path t.json",
    "--eos_token 128001 --pad-token=<pad>",
    "--use_auth_token --seq_len 128",
    "--state_dict_key model",
    "TOKENIZERS_PARALLELISM=false PWD=/data",
    "http://localhost:8080/a@b",
    "Time to first generated token: 0.25 (seconds)",
    "prev_token=17",
    "--num_prompts 8 --prompt_file in.txt --prompt_length 12",
    "ssh://git@example.invalid/a https://example.invalid/a?download=true",
    "the token is invalid",
    "-m HuggingFaceTB/SmolLM2-135M-Instruct MobileNetV3Small224x224 Qwen2VLForConditionalGeneration",
    "--revision 9fceb02d0ae598e95dc970b74767f19372d61af8 123456789012345678901234",
    "/tmp/a8Xk2Lq9Zr7Tn4Vb1Mc6Wd a8Xk2Lq9Zr7Tn4Vb1Mc6Wd.pte",
]


@pytest.mark.parametrize("words", SPELLINGS, ids=lambda words: words[0][:24])
def test_a_secret_is_masked_however_it_is_spelt_and_quoted(words):
    command = ["run", *words, "--last"]
    line = shlex.join(command)
    shown = [" ".join(Secrets().command(command))]
    shown += (Secrets().text(it) for it in (line, repr(command), shlex.join(["adb", "shell", line])))
    assert [it for it in shown if X in it or "***" not in it or "--last" not in it] == []


@pytest.mark.parametrize("line", HARMLESS)
def test_what_is_no_secret_stays_readable(line):
    assert Secrets().text(line) == line and Secrets().command(line.split()) == line.split()


@pytest.mark.parametrize(
    "words",
    [
        ["a8Xk2Lq9Zr7Tn4Vb1Mc6Wd"],
        ["--id=wJalrXUtnFEMI/K7MDENG/bPxRfiCYz8Qk2Lq9Z=="],
        ["-p", "9fceb02d0ae598e95dc970b74767f19372d61af8"],
        ["-p", "What's in Ada's\ndiary?"],
        ["--text=my dear diary"],
        ["我的日记在哪里"],
    ],
    ids=range(6),
)
def test_a_key_or_a_prompt_with_no_name_is_known_by_its_looks_and_then_wherever_it_is_quoted(words):
    secrets, command = Secrets(), ["run", *words, "--last"]
    line = shlex.join(command)
    shown = [" ".join(secrets.command(command))]
    shown += (secrets.text(it) for it in (line, repr(command), shlex.join(["adb", "shell", line])))
    assert [it for it in shown if words[-1][-6:] in it or "***" not in it or "--last" not in it] == []


def test_other_arguments_with_spaces_stay_readable_and_so_does_a_log():
    command = ["run", "1 3 224 224", "aten.add, aten.mul", "a=1 b=2", "--fast --small", "my data/x.pt"]
    assert Secrets().command(command) == command
    assert Secrets(keeps_prompts=True).command(["my dear diary"]) == ["my dear diary"]
    (secrets := Secrets()).command(["grep", "not found"])
    assert secrets.text("sh: runner: not found") == "sh: runner: not found"


def test_in_source_code_only_a_literal_is_a_secret():
    frames = [{"code": "embed(token=ids)"}, {"code": f"login(token='{X}')"}, {"code": f'password = "{X}"'}]
    masked = [it["code"] for it in Secrets().data(frames)]
    assert masked == ["embed(token=ids)", "login(token='***')", 'password = "***"']


def test_a_keyword_named_prompt_in_python_is_left_alone():
    source = 'generate(model, prompt=text)\nrun(\n    prompt=text,\n)\nprint(f"prompt={text}")'
    diff = '+x = 1\n-prompt = "hello"\n print("prompt=", prompt)'
    assert Secrets().text(source) == source and Secrets().text(diff) == diff


def test_no_part_of_an_archive_holds_one(tmp_path, monkeypatch):
    class Chatty(Lens):
        name = "chatty"

        @hook(f"{toy.__name__}:work")
        def work(self, call):
            with self.step("edge", f"login --token {X}1", {"said": [f"API_KEY={X}2"] * 200}) as step:
                step.summary = f"password={X}3"
                step.log(f"refused {X}4 and hf_{'aB' * 17}")
                yield

    monkeypatch.setattr(sys, "argv", ["go.py", "--hfToken", f"{X}4"])
    with contextlib.suppress(subprocess.SubprocessError), toy.alone(tmp_path / "run.obs", Chatty):
        monkeypatch.setenv("WANDB_API_KEY", f"{X}5")
        with contextlib.suppress(ValueError):
            toy.work(toy.fail(ValueError(f"{X}5 has expired")))
        raise subprocess.CalledProcessError(1, ["curl", "--proxy-password", f"{X}6"])
    with contextlib.closing(sqlite3.connect(tmp_path / "run.obs")) as raw:
        blobs = [zlib.decompress(packed) for (packed,) in raw.execute("SELECT packed FROM blobs")]
    everything = b"".join(((tmp_path / "run.obs").read_bytes(), *blobs))
    assert X.encode() not in everything and b"hf_aB" not in everything
    [session] = observatory.open(tmp_path / "run.obs")
    assert str(session.records[0].error) == "ValueError: *** has expired"
    assert "'--proxy-password', '***'" in session_markdown(session)


@pytest.mark.parametrize(
    "command",
    [
        './llama_main --prompt "my \\"dear\\" diary\nhas lines" --seq_len 9',
        "./llama_main --system_prompt='my dear diary' --seq_len 9",
        "adb shell './llama_main --prompt '\"'\"'my dear diary'\"'\"' --seq_len 9'",
        "adb shell ./llama_main '--prompt=my dear diary' --seq_len 9",
        "Command '['llama.py', '--prompt', 'my dear diary', '--seq_len 9']' failed",
    ],
)
def test_a_prompt_in_a_command_is_masked_unless_it_is_asked_for(command):
    masked = Secrets().text(command)
    assert "dear" not in masked and "diary" not in masked and "--seq_len 9" in masked
    assert Secrets(keeps_prompts=True).text(command) == command


def test_every_prompt_of_a_scripts_command_line_is_masked():
    words = ["llama.py", "--prompt", "one", "two", "--system_prompt=three", "--tokenized_prompt", "ids.raw"]
    assert Secrets().command(words) == [
        "llama.py",
        "--prompt",
        "***",
        "***",
        "--system_prompt=***",
        *words[-2:],
    ]
