"""`observatory prove` judges a change of the user's, without touching anything of theirs."""

from __future__ import annotations

import argparse
import json

from observatory import proving
from observatory.commands import revisions
from observatory.commands.project import ScriptProject, cleaning_up_on_signals
from observatory.views import terminal
from observatory.views.judgements import judgement_json, print_judgement
from observatory.views.stderr import say


def prove(options: argparse.Namespace) -> int:
    with cleaning_up_on_signals():
        project = ScriptProject(options)
        if options.patch:
            old, new = revisions.from_a_diff(options.patch, project.script.home)
        else:
            old, new = revisions.against(options.against or "HEAD", project.script.home)
        project.prepare()
        say(f"running {project.script.target} with and without the change, confined.")
        ruling = proving.prove(project, old, new, options.check)
        if options.json:
            print(json.dumps(judgement_json(ruling.judgement, ruling.particulars), indent=2))
        else:
            print_judgement(terminal.console(), ruling.judgement, ruling.particulars)
    return 0 if ruling.judgement.label == "proved" else 1
