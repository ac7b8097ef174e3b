"""Keep tokens, passwords and prompts out of the archive.

A secret is known by the name that it is given under, or by its issuer's prefix. One that was seen as an option or a
variable is from then on masked wherever else it turns up, as in an exception that quotes it.
"""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections.abc import Iterable
from typing import Any

MASK = "***"

_SHORTEST_REMEMBERED = 6
"""Anything shorter would also match what is no secret."""
_SOURCE_CODE = frozenset({"code", "script"})
"""Fields in which `token=name` is a variable, and only a quoted value can be a secret."""

# These are matched against a name's words, in lower case and joined by _.
_SECRET = re.compile(
    r"(token|password|passwd|passphrase|secret|credentials?|authorization|_pwd|_pass_?word)$"
    r"|(api|secret|access|private|auth|account|license|hub|hf|wandb|openai)_?key(_id)?$"
    r"|(^|_)(db|user|proxy|store|key)_pass$"
)
_A_MODELS_TOKEN = re.compile(
    r"(^|_)([be]os|eot|pad|unk|sep|cls|mask|start|stop|end|next|prev|new|cur|current|first|last|max|min|num|per"
    r"|image|special|input|output|prompt)_?token$"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_VARIABLE = re.compile(r"[A-Z\d_]+")

_HINT = re.compile(
    r"(?i:token|pass[wp_'\"= ]|secret|credential|authorization|pwd|key|bearer)|://|hf_|gh[opsu]_|_pat_|sk-|AKIA"
    r"|(?i:prompt|sig(?:nature)?=)|--(?:question|instruction|input.text)"
)
_ISSUED = re.compile(
    r"\b(hf_[A-Za-z]{30,}|gh[opsu]_[A-Za-z\d]{30,}|github_pat_\w{30,}|sk-[\w-]{30,}|AKIA[A-Z\d]{16})\b"
    r"|(?<=\bBearer )[\w.~+/=-]{6,}|(?<=Authorization: Basic )[\w+/=]+"
)
# A record's name may be cut short before the @.
_IN_A_URL = re.compile(r"(://[^\s/:@]*:)([^\s/]+)(?=@|…$)")
# A token may stand in the place of a user's name.
_AS_A_USER = re.compile(r"(https?://)([^\s/:@]+(?=@)|[^\s/:@]{20,}(?=:[^\s/]*@|…$))")
_URLS_QUERY = re.compile(r"""(https?://[^\s?'"]+)(\?[^\s'"#]+)""")
# A short value is a setting, such as `download=true`. A long one may be a signature under any name.
_LONG_VALUE = re.compile(r"(?<==)[^&]{12,}")
_SIGNATURE = re.compile(r"""((?:[?&]sig(?:nature)?|X-(?:Amz|Goog)-Signature)=)([^\s&'"]+)""", re.IGNORECASE)
_NAMED = re.compile(r"""(?<![\w.-])(?P<name>[\w.-]{3,80})(?P<link>['"]?[ \t]*[=:][ \t]*|['"], |[ \t]+)""")
# Quoting for a shell within a shell makes a quote several characters long.
_QUOTED = re.compile(r"""(?P<quote>'"'"'|'\\''|\\*['"])(?P<value>[^\n]*?)(?P=quote)""")
_BARE = re.compile(r"""\\*['"]?(?P<value>[^\s'"]*[^\s'",;)\\])""")

# Not `--tokenized_prompt`, which is a file, nor a count or a switch such as `--num_prompts`.
_PROMPTS_NAME = (
    r"(?i:(?!(?:tokenized|num|max|min|n|no|use|echo)[-_])(?:[\w.-]{0,40}?prompts?(?:[-_]?text)?"
    r"|(?<=-)(?:question|instruction|input[-_]text)))"
)
_PROMPT_OPTION = re.compile(rf"--?(?!-){_PROMPTS_NAME}")
_PROMPT_SETTING = re.compile(rf"(?:--?|\+*)(?!-){_PROMPTS_NAME}")
# In quotes, or else up to the next option. `prompt=` counts as a word of a command, and not as Python's keyword.
_PROMPT = re.compile(
    rf"""(?P<option>(?:(?<![\w-])(?=--)|(?<=[ '"])){_PROMPT_OPTION.pattern}(?:=|['"], |[ \t]+)"""
    rf"""|(?:(?<=[^\s,(;:] )|(?<=['"]))\+*(?!-){_PROMPTS_NAME}=(?![{{=]|['"][,)]))(?!--)"""
    r"""(?:(?P<quote>'"'"'|'\\''|\\*['"])(?s:.*?)(?<!\\)(?P=quote)(?=[\s,\];'"]|$)"""
    r"""(?:,? (?P=quote)(?!-).*?(?P=quote)| [^\W\d][^\s'"]*)*|.+?(?=\s+['"]?--\w|$))""",
    re.MULTILINE,
)


@functools.lru_cache(maxsize=4096)
def names_a_secret(name: str) -> bool:
    words = "_".join(_WORD.findall(name)).lower()
    if name == "--key" or (_VARIABLE.fullmatch(name) and name.endswith(("_KEY", "_PASS"))):
        return True
    return bool(_SECRET.search(words)) and not _A_MODELS_TOKEN.search(words)


class Secrets:
    """Those that one session has come across."""

    def __init__(self, keeps_prompts: bool = False) -> None:
        self._keeps_prompts = keeps_prompts
        self._known: tuple[str, ...] = ()
        self.read_environment()

    def read_environment(self) -> None:
        for name, value in os.environ.items():
            if names_a_secret(name):
                self._remember(value)

    def command(self, words: Iterable[object]) -> list[str]:
        """Here it is known where a value ends, whatever it holds."""
        shown = []
        in_prompts = False
        for before, word in itertools.pairwise(["", *map(str, words)]):
            name, equals, value = word.partition("=")
            in_prompts = (in_prompts or bool(_PROMPT_OPTION.fullmatch(before))) and not word.startswith("--")
            is_option = before.startswith("-") and "=" not in before
            if is_option and names_a_secret(before) and not word.startswith("--"):
                shown.append(self._remember(word))
            elif in_prompts and not self._keeps_prompts:
                shown.append(MASK)
            elif equals and value and _PROMPT_SETTING.fullmatch(name) and not self._keeps_prompts:
                shown.append(f"{name}={MASK}")
            elif equals and value and " " not in name and names_a_secret(name):
                shown.append(f"{name}={self._remember(value)}")
            else:
                shown.append(word)
        return [self.text(word) for word in shown]

    def data(self, value: Any, field: str = "") -> Any:
        """Takes and gives plain data."""
        if isinstance(value, str):
            return self.text(value, is_code=field in _SOURCE_CODE)
        if isinstance(value, list):
            return [self.data(item, field) for item in value]
        if isinstance(value, dict):
            return {
                key: MASK if item and isinstance(item, str) and names_a_secret(key) else self.data(item, key)
                for key, item in value.items()
            }
        return value

    def may_be_in(self, text: str) -> bool:
        return any(known in text for known in self._known) or bool(_HINT.search(text))

    def text(self, text: str, is_code: bool = False) -> str:
        if not self.may_be_in(text):
            return text
        text = text if self._keeps_prompts else _PROMPT.sub(rf"\g<option>{MASK}", text)
        text = _ISSUED.sub(MASK, self._without_known(text))
        text = _IN_A_URL.sub(lambda found: found[1] + self._remember(found[2]), text)
        text = _AS_A_USER.sub(rf"\1{MASK}", text)
        text = _SIGNATURE.sub(lambda found: found[1] + self._remember(found[2]), text)
        text = _URLS_QUERY.sub(lambda found: found[1] + _LONG_VALUE.sub(MASK, found[2]), text)
        return self._without_known(self._without_named(text, is_code))

    def _without_known(self, text: str) -> str:
        for known in self._known:
            text = text.replace(known, MASK)
        return text

    def _without_named(self, text: str, is_code: bool) -> str:
        parts: list[str] = []
        done = 0
        for named in _NAMED.finditer(text):
            name = named["name"]
            if named.start() < done or not names_a_secret(name):
                continue
            if found := _value_after(named, is_code):
                if name.startswith("-") or _VARIABLE.fullmatch(name):
                    self._remember(found["value"])
                parts += text[done : found.start("value")], MASK
                done = found.end("value")
        return "".join((*parts, text[done:]))

    def _remember(self, value: str) -> str:
        if len(value) >= _SHORTEST_REMEMBERED and value not in self._known:
            self._known = tuple(sorted((*self._known, value), key=len, reverse=True))
        return MASK


def _value_after(named: re.Match[str], is_code: bool) -> re.Match[str] | None:
    """Language models have tokens too, so `next token: 5` and `token=42` stay as they are."""
    text, name, link = named.string, named["name"], named["link"]
    is_option, quoted = name.startswith("-"), _QUOTED.match(text, named.end())
    found = quoted or _BARE.match(text, named.end())
    if not found or not found["value"]:
        return None
    if "=" not in link and ":" not in link:  # `--token X`, or the same in a list's repr.
        return found if is_option and not found["value"].startswith("--") else None
    if is_option and link == "=":
        return found
    if ":" in link and link[0] not in "'\"":
        return None if is_code or name.lower() == "token" else found
    is_a_number = found["value"].isdigit() and name.islower() and name.endswith("token")
    return quoted or (found if link == "=" and not is_code and not is_a_number else None)
