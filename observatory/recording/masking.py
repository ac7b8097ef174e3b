"""Keep tokens, passwords and prompts out of the archive.

A secret is known by the name that it is given under, by its issuer's prefix, or in a command by its random look. One
that was seen in a command or a variable is from then on masked wherever else it turns up, as in an exception.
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

# No path, and no file's name.
_MAY_BE_A_KEY = re.compile(r"(?![/.~-]|.*\.[a-z\d_]{1,11}$)[\w+/=.~-]{20,}", re.ASCII)
_UNBROKEN = re.compile(r"[A-Za-z\d]{12,}")
_HEXADECIMAL = re.compile(r"[\da-f-]+|[\dA-F-]+")
_TAKES_A_KEY = ("-p", "-k", "login")
"""Only after one of these is a hexadecimal word taken for a key. Elsewhere it is a hash or an id."""
_PRONOUNCEABLE = re.compile(r"(?=.*[aeiouy])(?!.*[^aeiouy]{4})[a-z]{3,}", re.IGNORECASE)
_PLAIN_WORD = re.compile(r"(?<!\S)[^\W\d_]+(?:['-][^\W\d_]+)*(?=[,.:;?!]*(?:\s|$))")
_WITHOUT_SPACES = re.compile(r"[^/]*[^\x00-\u0dff]{4}[^/]*")
"""Chinese, Japanese and Thai put no spaces between their words."""
_SENTENCES_REMEMBERED = 32
"""A loop may pass thousands, and each is looked for in all that is stored."""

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


def _looks_generated(word: str, before: str) -> bool:
    """A name is made of words and a few numbers. A key changes between cases and digits all the time."""
    if not _MAY_BE_A_KEY.fullmatch(word) or word.isdigit() or os.path.exists(word):
        return False
    if _HEXADECIMAL.fullmatch(word):
        return before in _TAKES_A_KEY
    runs = [it for it in _UNBROKEN.findall(word) if not _HEXADECIMAL.fullmatch(it)]
    length, pieces = sum(map(len, runs)), _WORD.findall(" ".join(runs))
    in_words = sum(len(it) for it in pieces if _PRONOUNCEABLE.fullmatch(it))
    return 2 * length > len(word) and 4 * len(pieces) > length and 2 * in_words < length


def _is_a_sentence(word: str) -> bool:
    """A list of sizes, operators or options has spaces too, but no plain words."""
    plain = _PLAIN_WORD.findall(word)
    has_words = len(plain) > 1 and max(map(len, plain)) > 1
    return (has_words or bool(_WITHOUT_SPACES.fullmatch(word))) and not os.path.exists(word)


class Secrets:
    """Holds the secrets that one session has come across."""

    def __init__(self, keeps_prompts: bool = False) -> None:
        self._keeps_prompts = keeps_prompts
        self._known: tuple[str, ...] = ()
        self._sentences: tuple[re.Pattern[str], ...] = ()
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
                has_a_name = value.strip("=") and " " not in name
                start = len(name) + 1 if has_a_name else 0
                shown.append(word[:start] + self._unless_private(word[start:], before))
        return [self.text(word) for word in shown]

    def _unless_private(self, value: str, before: str) -> str:
        """Judges a value that has no telling name by its looks."""
        if _looks_generated(value, before):
            return self._remember(value)
        if self._keeps_prompts or not _is_a_sentence(value):
            return value
        # It is looked for only in quotes, as a log may have the same words. Quoting changes what lies between them.
        words = r"(?:\W|\\[nt])+".join(re.findall(r"\w+", value))
        if words and before != "-c":  # That is code, whose own arguments are judged one by one.
            quoted = re.compile(rf"""(?<=['"=])[^\w'"]{{0,8}}{words}[^\w'"\\]{{0,8}}(?=\\*['"])""")
            self._sentences = tuple(dict.fromkeys((quoted, *self._sentences)))[:_SENTENCES_REMEMBERED]
        return MASK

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
        is_known = any(known in text for known in self._known)
        return is_known or any(it.search(text) for it in (_HINT, *self._sentences))

    def text(self, text: str, is_code: bool = False) -> str:
        if not self.may_be_in(text):
            return text
        for sentence in self._sentences:
            text = sentence.sub(MASK, text)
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
