"""This is the one sandbox in which the user's code is run again. It guards against accidents, not against malice.

The kernel holds it. docs/confinement.md says what each kind of confinement allows.
"""

from observatory.confinement.entering import NETWORK_FLAG, Kind, available, chosen, confine, in_force
from observatory.confinement.refusals import Refusal, refusal_behind

__all__ = ["NETWORK_FLAG", "Kind", "Refusal", "available", "chosen", "confine", "in_force", "refusal_behind"]
