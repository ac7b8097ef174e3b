"""Judge a patch, whoever wrote it, by running the code before and after it. docs/proofs.md gives the method."""

from observatory.proving.judge import judge, prove
from observatory.proving.projects import Project, Revision
from observatory.proving.rulings import Counterexample, Ruling
from observatory.proving.runs import NeedsNetwork, RevisionRun

__all__ = ["Counterexample", "NeedsNetwork", "Project", "Revision", "RevisionRun", "Ruling", "judge", "prove"]
