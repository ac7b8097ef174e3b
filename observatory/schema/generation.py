"""Define the record of one generation by a language model, of kind `generation`.

Its steps are the records beneath it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

GENERATION = "generation"
PHASE = "generation phase"
"""This is the prefill or the decoding of a native runner, whose single calls cannot be seen."""

LOOP = "a loop over execute"


def context_of(constants: Mapping[str, object]) -> int | None:
    """Returns the context length in a program's constant methods. Older exports had only `get_max_seq_len`."""
    context = constants.get("get_max_context_len", constants.get("get_max_seq_len"))
    return context if isinstance(context, int) else None


@dataclass
class Choice:
    rank: int
    """This is the token's place among the reference's choices, from 1. It identifies the token but hides its id."""
    probability: float


@dataclass
class Agreement:
    """This compares one step's logits with those of the reference, which was fed the same tokens."""

    position: int
    """This is the position of the token that the logits predict."""
    sqnr: float
    kl: float
    """This is the KL divergence of the program's distribution from the reference's, in nats."""
    reference: list[Choice]
    program: list[Choice]
    tie: bool = False
    """The program's first choice is another, but the reference thinks nearly as well of it."""
    record: int | None = None

    @property
    def same_top(self) -> bool:
        return self.program[0].rank == 1

    @property
    def departs(self) -> bool:
        return not (self.same_top or self.tie)


@dataclass
class Departure:
    """This is the first step that is no near-tie, and where in the model it comes from."""

    step: int
    in_pytorch: bool | None = None
    """This says whether the model that was lowered departs there too, given the program's own inputs."""
    layer: str = ""
    layer_sqnr: float | None = None
    cache: str = ""
    entry: int | None = None
    entry_sqnr: float | None = None


@dataclass
class Misplaced:
    """This is the first call whose position is not where the tokens before it end."""

    record: int
    call: int
    """Calls are counted from 1."""
    position: int
    expected: int
    calls: int
    """This says how many of the generation's calls are misplaced."""
    stuck: bool
    input: str


@dataclass
class Overrun:
    """This records what a call that failed was asked to take."""

    position: int
    tokens: int


@dataclass
class Text:
    """This holds the text of a generation, which is the user's data. Without a tokenizer, a token is its id."""

    prompt: str = ""
    pieces: list[str] = field(default_factory=list)
    reference: list[list[str]] = field(default_factory=list)
    program: list[list[str]] = field(default_factory=list)
    """`reference` and `program` name the tokens that each side chose at each step."""


@dataclass
class Generation:
    made_by: str
    program: int | None = None
    method: str = "forward"
    label: str = ""
    """This says what stood in for a phone."""
    context: int | None = None
    bound: int | None = None
    """This is the most tokens that one call takes."""
    vocabulary: int | None = None
    tokenizer_size: int | None = None
    prompt_tokens: int | None = None
    generated_tokens: int | None = None
    filled: int | None = None
    """This says how many of the cache's entries are in use at its end."""
    cut_off: bool = False
    """This says whether a runner stopped because the context was full."""
    first_token_ms: float | None = None
    tokens_per_second: float | None = None
    misplaced: Misplaced | None = None
    overrun: Overrun | None = None
    failed_again: bool = False
    """This says whether a runner's calls also failed when the worker made them. If so, the log's last line tells why.
    """
    prefilled_by: str = ""
    """This is the method that was given the tokens before, if it has a cache of its own."""
    unwritten: list[str] = field(default_factory=list)
    """These are buffers whose first contents are not in the `.pte`, and reach the logits."""
    precision: str = ""
    steps: list[Agreement] = field(default_factory=list)
    departure: Departure | None = None
    device_differs: int | None = None
    """This is the first step at which a device, decoding greedily, wrote what its program on the host would not."""
    remarks: list[str] = field(default_factory=list)
    unchecked: str = ""
    """This says why the generation was not compared with PyTorch, or not to its end."""
    text: Text | None = None
    """The text is stored only where the setting `generation.text` is on."""
