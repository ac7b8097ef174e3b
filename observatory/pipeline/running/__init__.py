"""Build a pipeline again and run it: in PyTorch, on the host, on an emulator or on a device."""
