"""Copies of the user's models, graphs, tensors and calls, taken while their run goes on."""
