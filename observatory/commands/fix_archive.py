"""Write the archive that `fix` leaves: each run that it searched in, with its output, trials and proofs."""

from __future__ import annotations

import contextlib
import functools
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from observatory.archive.database import refuse_another_kind_of_file
from observatory.errors import ObservatoryError
from observatory.patching.fixes import Fix
from observatory.proving import RevisionRun
from observatory.recording import worker_process
from observatory.schema.judgements import JudgedPatch, Judgement
from observatory.sessions import open_archive
from observatory.views.stderr import say

if TYPE_CHECKING:
    from observatory.proving.inside.scene import Scene


class FixArchive:
    """It is written when the `with` block ends, however that does. Failing to write it fails no patch."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._copies: list[bytes] = []
        refuse_another_kind_of_file(path)  # Before any time is spent.

    def __enter__(self) -> FixArchive:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._copies:
            return
        try:
            with tempfile.TemporaryDirectory() as folder:
                for number, content in enumerate(reversed(self._copies)):  # The first run ends last.
                    copy = Path(folder, f"{number}.obs")
                    copy.write_bytes(content)
                    open_archive(copy)[0].save(self._path)
        except (ObservatoryError, OSError) as why:
            say(f"what was tried could not be kept. {why}")
        else:
            say(
                f"`observatory show {shlex.quote(str(self._path))}` has the trials, and what the script printed."
            )

    def note_proof(self, run: RevisionRun, fix: Fix, judgement: Judgement, output: str) -> None:
        """`run` is the one in which the cure was found, and `output` what the patched script printed."""
        assert fix.finding and fix.proof
        judged = JudgedPatch(fix.finding.code, fix.finding.record, fix.proof.change, judgement)
        with contextlib.suppress(ObservatoryError):
            run.call(functools.partial(_note_proof, judged, output))

    def keep(self, run: RevisionRun) -> None:
        """A run whose process has died has nothing left to give."""
        with contextlib.suppress(ObservatoryError):
            self._copies += run.call(functools.partial(_copy, run.log))


def _note_proof(judged: JudgedPatch, output: str, scene: Scene) -> Iterator[None]:
    yield scene.session._lens("cures").note_proof(judged, output)


def _copy(output: str, scene: Scene) -> Iterator[bytes]:
    scene.session._lens("cures").note_output(output)
    path = Path(worker_process.scratch(), "kept.obs")
    scene.session.save(path)
    yield path.read_bytes()
