from .criterion import (
    TWO_ROUNDINGS_DB,
    criterion_for,
    is_suspect,
    is_unexplained,
    is_wrong_in_steps,
    unexplained,
)
from .figures import Measured, figures_and_price
from .measure import FEW_VALUES, compare, gap_between, leaves
from .verdicts import end_alike, raises_the_same, what_was_raised
from .wishes import given_up, wishes_of

__all__ = [
    "FEW_VALUES",
    "TWO_ROUNDINGS_DB",
    "Measured",
    "compare",
    "criterion_for",
    "end_alike",
    "figures_and_price",
    "gap_between",
    "given_up",
    "is_suspect",
    "is_unexplained",
    "is_wrong_in_steps",
    "leaves",
    "raises_the_same",
    "unexplained",
    "what_was_raised",
    "wishes_of",
]
