"""Readers of what ExecuTorch writes: programs, ETDumps and logs. None imports torch."""
