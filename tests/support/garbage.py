"""Spare the tests most of the garbage collector's time, which is a tenth of a lowering's."""

import gc

_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000
"""Python's own figure is 700 or 2,000. A test that needs a collection asks for one."""


def collect_seldom():
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
