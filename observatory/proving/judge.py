"""Put the four questions to a patch."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from observatory import confinement
from observatory.proving.changes import ChangedSource
from observatory.proving.projects import Project, Revision
from observatory.proving.rulings import Ruling
from observatory.proving.runs import RevisionRun
from observatory.schema.judgements import FAULT_GONE, NOTHING_GIVEN_UP, REST_UNHARMED, SAME_MODEL, Answer

if TYPE_CHECKING:
    from observatory.proving.hearing import Hearing

Question = Callable[["Hearing"], str]
"""It returns why the answer is yes, or raises `Refuted` or `Unsettled`."""


def prove(project: Project, old: Revision, new: Revision, check: str | None = None) -> Ruling:
    """Runs both revisions side by side, confined and seeded alike, and judges the change from one to the other."""
    with RevisionRun(project, old) as before, patched_run(project, old, new) as after:
        return judge(before, after, old, check)


def patched_run(project: Project, old: Revision, new: Revision) -> RevisionRun:
    helpers = {source.name: source.lines_of_helpers() for source in _changed_sources(project, new, old)}
    return RevisionRun(project, new, helpers)


def judge(
    before: RevisionRun,
    after: RevisionRun,
    old: Revision,
    check: str | None = None,
    target: Question | None = None,
) -> Ruling:
    """`old` has the unpatched content of all that `after` changes. A `target` takes the place of the fault."""
    from observatory.proving.hearing import Hearing
    from observatory.proving.questions.fault_gone import fault_gone
    from observatory.proving.questions.nothing_given_up import nothing_given_up
    from observatory.proving.questions.rest_unharmed import rest_unharmed
    from observatory.proving.questions.same_model import every_change_ran, same_model

    project, new = after.project, after.revision
    hearing = Hearing(before, after, _changed_sources(project, old, new), _changed_sources(project, new, old))
    hearing.has_a_target = target is not None
    judgement = hearing.ruling.judgement
    if check is not None and after.seen.ended_well:
        judgement.answers.append(_own_check(hearing, check))
    first = _answer(hearing, FAULT_GONE, target or fault_gone)
    judgement.answers.insert(0, first)
    if after.seen.ended_well and not (before.seen.signal and not before.seen.programs):
        questions = {SAME_MODEL: same_model, NOTHING_GIVEN_UP: nothing_given_up, REST_UNHARMED: rest_unharmed}
        same, *others = [_answer(hearing, *each) for each in questions.items()]
        if same.holds:
            same = _answer(hearing, SAME_MODEL, functools.partial(every_change_ran, same.why))
        judgement.answers[1:1] = same, *others
    elif first.holds is not False:
        why = f"The unpatched {hearing.noun} dies of {before.seen.signal} before it exports a model."
        judgement.answers.insert(1, Answer(SAME_MODEL, None, why))
    _sum_up(hearing)
    return hearing.ruling


def _answer(hearing: Hearing, question: str, ask: Question) -> Answer:
    from observatory.proving.hearing import Refuted, Unsettled

    try:
        return Answer(question, True, ask(hearing))
    except Refuted as refutation:
        hearing.ruling.counterexample = hearing.ruling.counterexample or refutation.counterexample
        return Answer(question, False, str(refutation))
    except Unsettled as why:
        return Answer(question, None, str(why))


def _own_check(hearing: Hearing, command: str) -> Answer:
    question = "Does your own check pass?"
    if confinement.available() is not confinement.Kind.OVERLAY:
        return Answer(
            question, None, "This machine gives no overlay, so a command would not see the patched files."
        )
    [(code, last_line)] = hearing.after.ask("check", command)
    hearing.check_passed = code == 0
    return Answer(question, code == 0, f"`{command}` exits with {code}. {last_line if code else ''}".strip())


def _sum_up(hearing: Hearing) -> None:
    from observatory.proving.figures import add_figures

    old, new, judgement = hearing.before.seen, hearing.after.seen, hearing.ruling.judgement
    at = next((it.program for it in old.faults[:1] if it.program is not None), len(old.programs) - 1)
    was, now = (it.programs[min(at, len(it.programs) - 1)] if it.programs else None for it in (old, new))
    add_figures(judgement, was, now)
    judgement.unchecked = [gap for gaps in new.unchecked.values() for gap in gaps]
    if now and now.verdict.ran_program:
        judgement.runner = now.runner + ("" if now.arm_db is None else " and an emulated phone CPU")
    elif now and now.is_built:
        hearing.remark("This machine cannot run the program, so only its lowering and its graph were judged.")
    elif now and now.verdict.failure is None:
        hearing.remark(f"The {hearing.noun} makes no program, so only its graph was judged.")


def _changed_sources(project: Project, own: Revision, other: Revision) -> list[ChangedSource]:
    return [
        ChangedSource(
            name, project.as_python(name, own[name] or b""), project.as_python(name, other.get(name) or b"")
        )
        for name in own
        if own[name] != other.get(name) and (name.endswith(".py") or not os.path.isabs(name))
    ]
