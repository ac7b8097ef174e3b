"""Hold the user's pipeline as a value that can be changed and run again."""

import lazy_loader

# `__init__.pyi` lists what lenses may take from here. Much of it needs torch, so each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
