"""Derive findings and comparisons from records. Everything here reads archives, and nothing imports torch."""
