"""The record of a call that makes or transforms an edge program."""

LOWERING = "lowering"
