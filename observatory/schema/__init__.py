"""Define plain data: each record kind with its dataclass, graphs, findings and views. Any lens may read these."""
