"""The shapes of the records through which lenses share what they know."""
