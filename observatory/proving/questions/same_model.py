"""Is it the same model? Each form of the patched model is set against the unpatched one, on many inputs."""

from __future__ import annotations

from observatory.pipeline.samples import Sample
from observatory.proving.comparison import LEAST_SECONDS, Incomparable, PairComparison
from observatory.proving.hearing import Hearing, Unsettled
from observatory.proving.observations import Form


def same_model(hearing: Hearing) -> str:
    if not hearing.pairs:
        if hearing.check_passed:
            return "No model was exported on both sides, so this rests on your own check, which passes."
        side = "patched" if hearing.before.seen.models else "unpatched"
        raise Unsettled(f"The {side} {hearing.noun} exports no model, so there is nothing to compare.")
    changes = []
    for pair in hearing.pairs:
        comparison = PairComparison(hearing, pair)
        try:
            comparison.make()
        except Incomparable as change:
            changes.append(str(change))
            comparison.only_run_the_new()
    _later_models_are_untouched(hearing)
    if changes and not hearing.check_passed:
        raise Unsettled(f"{changes[0]} Only a check of your own can say that it is right: pass --check CMD.")
    if changes:
        return f"{changes[0]} So this rests on your own check, which passes."
    count = hearing.ruling.judgement.inputs
    return f"The patched model agrees with the unpatched one on {count} inputs."


def every_change_ran(why: str, hearing: Hearing) -> str:
    """Lets the answer `why` stand. It comes last, as the other questions run some of the code too."""
    if places := hearing.statements_not_run():
        raise Unsettled(f"The changed line {places[0]} never ran, so nothing vouches for it.")
    if places := hearing.branches_taken_one_way():
        raise Unsettled(f"No input was found that takes the other way of the branch at {places[0]}.")
    return why


def _later_models_are_untouched(hearing: Hearing) -> None:
    """A run that failed never reached its later models, so a change to their code has no reference."""
    for index, model in list(enumerate(hearing.after.seen.models))[len(hearing.pairs) :]:
        call = [Sample(model.example, fresh=True, method=str(index))]
        for reply in hearing.after.ask(
            "replies", Form.AS_EXPORTED, [call], hearing.changed, {}, LEAST_SECONDS
        ):
            unvouched = [
                source.place_of(statement)
                for source in hearing.new_sources
                for statement in source.statements_not_run(hearing.new_arcs)
                if statement not in source.statements_not_run(reply.arcs)
            ]
            if unvouched and not hearing.check_passed:
                raise Unsettled(
                    f"The unpatched {hearing.noun} never gets as far as exporting `{model.name}`, "
                    f"so the change at {unvouched[0]} has nothing to be compared with."
                )
