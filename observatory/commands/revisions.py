"""Read the two revisions that `prove` sets against each other, from a diff or from git."""

from __future__ import annotations

import itertools
import os
import subprocess
import tempfile
from pathlib import Path

from observatory.errors import ObservatoryError
from observatory.patching.sources import repository_of
from observatory.proving import Revision


def from_a_diff(diff: Path, home: Path) -> tuple[Revision, Revision]:
    """Returns the files without and with a diff, which may be applied already. Its paths start at the current folder,
    the script's or the repository's."""
    try:
        content = diff.read_bytes()
    except OSError as error:
        raise ObservatoryError(f"Cannot open {diff}: {error.strerror}.") from None
    if not content.endswith(b"\n"):
        content += b"\n"
    roots = dict.fromkeys(filter(None, (Path.cwd(), repository_of(home), home)))
    refusals = []
    # A diff that was written by hand often has its line counts wrong, but recounting misreads one of several files.
    ways = itertools.product(((), ("--recount",)), ((), ("--reverse",)), roots, ("-p1", "-p0"))
    for counting, direction, root, strip in ways:
        try:
            present, other = _applied(content, root, strip, *counting, *direction)
            return (other, present) if direction else (present, other)
        except ObservatoryError as error:
            refusals.append(str(error))
    raise ObservatoryError(f"{diff} does not apply. {refusals[0]}")


def _applied(diff: bytes, root: Path, *options: str) -> tuple[Revision, Revision]:
    """Returns the files as they are, and as they become. The diff is applied to copies."""
    with tempfile.TemporaryDirectory(prefix="observatory-") as name:
        folder = Path(name)
        _git(folder, "init", "--quiet")
        apply = ("apply", "--ignore-whitespace", *options)  # Pasting often changes a diff's line ends.
        # A renamed file has its old name only in the diff's reverse.
        listings = (_git(folder, *apply, *way, "--numstat", "-z", given=diff) for way in ((), ("--reverse",)))
        names = {
            os.fsdecode(it.split(b"\t", 2)[-1]) for listing in listings for it in listing.split(b"\0") if it
        }
        if outside := [it for it in names if not (folder / it).resolve().is_relative_to(folder.resolve())]:
            raise ObservatoryError(f"It names {outside[0]}, which is outside the project.")
        present = {it: _content(root / it) for it in sorted(names)}
        for path, content in present.items():
            if content is not None:
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_bytes(content)
        _git(folder, "-c", "core.autocrlf=false", *apply, given=diff)
        patched = {it: _content(folder / it) for it in present}
    return _by_real_path(root, present), _by_real_path(root, patched)


def against(revision: str, home: Path) -> tuple[Revision, Revision]:
    """Returns the tracked files that differ between a revision and the working tree."""
    if (root := repository_of(home)) is None:
        raise ObservatoryError(f"{home} is in no git repository. Name a diff with --patch.")
    try:
        commit = (
            _git(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").decode().strip()
        )
    except ObservatoryError:
        raise ObservatoryError(f"git knows no revision {revision!r}.") from None
    listing = _git(root, "diff", "--name-status", "--no-renames", "--ignore-submodules", "-z", commit).split(
        b"\0"
    )
    states = dict(zip(map(os.fsdecode, listing[1::2]), listing[::2], strict=False))
    old = {
        name: None if state == b"A" else _git(root, "cat-file", "--filters", f"{commit}:{name}")
        for name, state in states.items()
        if not (root / name).is_symlink()
    }
    if not old:
        raise ObservatoryError(f"No tracked file differs from {revision}, so there is no change to judge.")
    return _by_real_path(root, old), _by_real_path(root, {name: _content(root / name) for name in old})


def _by_real_path(root: Path, files: dict[str, bytes | None]) -> Revision:
    return {os.path.realpath(root / name): content for name, content in files.items()}


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _git(folder: Path, *arguments: str, given: bytes = b"") -> bytes:
    # Without the optional locks, git does not even refresh its index.
    environment = {name: it for name, it in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    try:
        command = ["git", "--no-optional-locks", *arguments]
        run = subprocess.run(command, cwd=folder, env=environment, input=given, capture_output=True)
    except FileNotFoundError:
        raise ObservatoryError("`observatory prove` reads changes with git, which is not on PATH.") from None
    if run.returncode:
        said = " ".join(run.stderr.decode(errors="replace").split())
        raise ObservatoryError(f"git says: {said.removeprefix('error: ').rstrip('.')}.")
    return run.stdout
