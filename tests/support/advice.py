"""Following a finding's advice, and a session whose findings have everything that a renderer must show."""

from observatory.schema.findings import Attempt, Finding, Proof
from tests.support import toy

CODE = "for name in names:\n    weights[name] = symmetric(weights[name])"


def pasted(finding, **names):
    """Runs the code of a fix among the names that the user's own statement had."""
    exec(finding.fix.partition("```python\n")[2].removesuffix("```"), names)
    return names


def advised(path=None):
    session = toy.recorded(path, None)
    cause = Finding(
        "toy.cause",
        "warning",
        "edge",
        "The weights are lopsided",
        fix=f"Make them symmetric:\n```python\n{CODE}\n```",
        proof=Proof("symmetric weights", "4.4 dB", "19.5 dB", "2 kB more.", "proved"),
        tried=(Attempt("16-bit activations", "still 4.4 dB"),),
    )
    effect = Finding(
        "toy.effect",
        "warning",
        "device",
        "The output is wrong",
        "It is far from eager.",
        follows=cause.code,
    )
    other = Finding("toy.other", "warning", "device", "It is slow", fix="Use a smaller model.")
    session._diagnosed = session._version(), [cause, effect, other]
    return session
