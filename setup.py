"""`lenses/` installs as `observatory.lenses`, which setuptools' own discovery cannot express."""

from setuptools import find_packages, setup

lenses = [f"observatory.{name}" for name in find_packages(include=["lenses", "lenses.*"])]
setup(packages=[*find_packages(include=["observatory", "observatory.*"]), *lenses])
