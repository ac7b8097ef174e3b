"""Measure results, and say which of them are wrong."""
