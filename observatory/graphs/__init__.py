"""Recorded graphs, and how two of them differ. Nothing here imports torch."""
