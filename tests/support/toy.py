"""Something to hook and a lens that hooks it, for tests of the core that need no torch."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import observatory
from observatory.archive.database import Database
from observatory.lens import Facts, Finding, Lens, Metric, Table, hook
from observatory.recording import catalog

ROOT = Path(__file__).parents[2]


def work(action=None):
    return action() if callable(action) else action


class Machine:
    def run(self, value):
        return value

    @staticmethod
    def fixed(value):
        return value

    @classmethod
    def made(cls, value):
        return cls, value


class Heir(Machine):
    pass


class ToyLens(Lens):
    """Records `work`. A result that is a dict with a `code` is a finding, and one with a `size` a metric."""

    name = "toy"

    @dataclass
    class Config:
        loud: bool = False
        count: int = 3
        seconds: float = 1.0
        words: tuple = ()

    @hook(f"{__name__}:work")
    def work(self, call):
        with self.step("edge", self.numbered("work")) as step:
            result = yield
            step.data = result if isinstance(result, dict) else {}

    def findings(self, session):
        for record in session.find(lens=self.name):
            if "code" in record.data:
                fields = {
                    "severity": "warning",
                    "stage": "edge",
                    "title": record.data["code"],
                    "record": record.id,
                }
                yield Finding(**{**fields, **record.data})

    def views(self, session):
        if records := session.find(lens=self.name):
            yield Table(
                "Work", ["name", "seconds"], [[it.name, it.seconds] for it in records], bars=["seconds"]
            )

    def record_views(self, session, record):
        if record.lens == self.name:
            yield Facts("Toy", {"name": record.name})

    def metrics(self, session):
        for record in session.find(lens=self.name):
            if "size" in record.data:
                yield Metric("Size", "bytes", record.data["size"], "lower", 5)


def alone(path=None, *lenses, name="toy", config=None):
    """A session with these lenses, by default the toy, and no built-in one."""
    lenses = [observatory.register_lens(lens) for lens in lenses or (ToyLens,)]
    off = {each: {"enabled": False} for each in catalog.names() if each not in {it.name for it in lenses}}
    return observatory.session(name, path, {**off, **(config or {})})


def recorded(path, *results, name="toy"):
    """A finished session with one `work` for each result."""
    with alone(path, name=name) as session:
        for result in results:
            work(result)
    return session


def fail(error):
    def action():
        raise error

    return action


def codes(session):
    return [finding.code for finding in session.findings]


def forge(path, table, where, **changes):
    """Changes rows and gives them valid checksums, as a program that writes archives wrongly would."""
    database = Database.for_writing(path)
    columns = [name for _, name, *_ in database.read(f"PRAGMA table_info({table})")][:-1]
    for row in database.read(f"SELECT {', '.join(columns)} FROM {table} WHERE {where}"):
        database.put(table, tuple({**dict(zip(columns, row, strict=True)), **changes}.values()))


def environment(**more):
    return {**os.environ, "PYTHONPATH": str(ROOT), **more}


def python(code, *arguments, **options):
    """Runs `code` in a new interpreter, where nothing is imported yet."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    options.setdefault("env", environment())
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
