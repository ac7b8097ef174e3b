"""The user's pipeline as a value that can be changed and run again."""
