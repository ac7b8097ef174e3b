"""Time the magics, and the line under a cell, in a real kernel."""

import os

from jupyter_client.manager import start_new_kernel

CLOCK = """
import os as _os, time as _time

def _cpu():
    return _time.process_time() + _os.times().children_user + _os.times().children_system

def _note_the_end(result):
    global _ended
    _ended = _cpu()

get_ipython().events.register("post_run_cell", _note_the_end)
"""
"""This is registered before the extension, so it is called between the user's code and the cell's line."""


def cell_seconds(folder, pipeline):
    """Returns the CPU time, with the kernel's workers, of each magic and of the line under each kind of cell."""
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
    manager, client = start_new_kernel(cwd=str(folder), env=environment)

    def run(code, **options):
        reply = client.execute_interactive(code, output_hook=lambda _: None, timeout=600, **options)[
            "content"
        ]
        if reply["status"] != "ok":
            raise RuntimeError(f"A cell raised {reply['ename']}: {reply['evalue']}")
        return reply

    def value_of(expression):
        # A silent request is no cell, so the extension does nothing for it.
        reply = run("", silent=True, user_expressions={"it": expression})
        return float(reply["user_expressions"]["it"]["data"]["text/plain"])

    def whole(code):
        start = value_of("_cpu()")
        run(code)
        return value_of("_cpu()") - start

    def line_after(code):
        run(code)
        return value_of("_cpu() - _ended")

    try:
        run(CLOCK)
        return {
            "%load_ext": whole("%load_ext observatory"),
            "line: the pipeline": line_after(pipeline),
            "line: one more inference": line_after("method.execute([image]);"),
            "line: nothing recorded": line_after("1 + 1"),
            "%observatory": whole("%observatory"),
            "line: an inference, with the explorer open": line_after("method.execute([image]);"),
        }
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
