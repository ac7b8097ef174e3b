"""Read what ExecuTorch writes: programs, ETDumps and logs. Nothing here imports torch."""
