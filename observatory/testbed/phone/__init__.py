"""These are the programs of the simulated device: its `adb`, its shell and its tools.

Each adb call is a new interpreter that loads this folder as the top-level package `phone`.
To keep that quick it uses relative imports and the standard library only.
"""
