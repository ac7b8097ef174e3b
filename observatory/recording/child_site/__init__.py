"""The folder that a child process gets on its `PYTHONPATH`, so that Python runs its `sitecustomize`."""
