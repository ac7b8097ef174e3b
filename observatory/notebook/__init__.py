"""Provide the magics, and what is said under each cell."""
