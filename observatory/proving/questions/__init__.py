"""The four questions of a proof, one in each module."""
