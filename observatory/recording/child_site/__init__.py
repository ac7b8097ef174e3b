"""A child process gets this folder on its `PYTHONPATH`, so that Python runs its `sitecustomize`."""
