"""Read a runner's output, a logcat or a tombstone, and say why the run failed."""
