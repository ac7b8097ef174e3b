"""Edits of a pipeline, and the code that makes the same change in the user's source."""
