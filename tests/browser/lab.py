"""A real JupyterLab on loopback, and a notebook in it that a test can drive."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import textwrap
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import nbformat

PATIENCE_S = 300

SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}

START_CELL = """(source) => {
    const notebook = jupyterapp.shell.currentWidget.content;
    const index = notebook.widgets.length;
    notebook.model.sharedModel.addCell({ cell_type: "code", source, metadata: { trusted: true } });
    notebook.activeCellIndex = index;
    window.cellIsDone = false;
    jupyterapp.commands.execute("notebook:run-cell").finally(() => { window.cellIsDone = true; });
    return index;
}"""
OUTPUTS = "(index) => jupyterapp.shell.currentWidget.content.widgets[index].model.outputs.toJSON()"
KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"


@dataclass
class Lab:
    url: str
    token: str
    root: Path
    pages: str
    """The path under which a notebook has its page."""

    def call(self, path, method="GET"):
        headers = {"Authorization": f"token {self.token}"}
        request = urllib.request.Request(f"{self.url}/api/{path}", headers=headers, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
            return json.loads(reply.read() or "null")

    def stop_kernels(self):
        for session in self.call("sessions"):
            self.call(f"sessions/{session['id']}", "DELETE")


@contextlib.contextmanager
def serve(folder, application="jupyterlab"):
    """Runs JupyterLab, or Notebook 7 as `notebook`, with its notebooks, settings and state all inside `folder`."""
    for name, values in SETTINGS.items():
        path = folder / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(values))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    pages = "lab/tree" if application == "jupyterlab" else "notebooks"
    lab = Lab(f"http://127.0.0.1:{port}", secrets.token_hex(16), folder / "notebooks", pages)
    lab.root.mkdir()

    environment = {
        **os.environ,
        "JUPYTER_TOKEN": lab.token,
        "JUPYTER_CONFIG_DIR": str(folder / "config"),
        "JUPYTER_DATA_DIR": str(folder / "data"),
        "JUPYTERLAB_SETTINGS_DIR": str(folder / "settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(folder / "workspaces"),
        "IPYTHONDIR": str(folder / "ipython"),
    }
    command = [
        *(sys.executable, "-m", application, "--no-browser", "--allow-root", "--expose-app-in-browser"),
        *("--ip=127.0.0.1", f"--port={port}", "--port-retries=0", f"--ServerApp.root_dir={lab.root}"),
        "--LabApp.extension_manager=readonly",
    ]
    log = folder / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen(command, env=environment, stdout=output, stderr=subprocess.STDOUT)
    try:
        deadline = time.monotonic() + PATIENCE_S
        while f":{port}/" not in log.read_text():
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"JupyterLab did not start:\n{log.read_text()}")
            time.sleep(0.2)
        yield lab
    finally:
        server.terminate()
        server.wait()


class Notebook:
    """A new notebook with a kernel of its own, open in `page`."""

    def __init__(self, lab, page):
        self.lab = lab
        self.page = page
        self.name = f"{secrets.token_hex(4)}.ipynb"
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        nbformat.write(nbformat.v4.new_notebook(metadata={"kernelspec": kernel}), lab.root / self.name)
        self._open()

    def _open(self):
        self.page.goto(f"{self.lab.url}/{self.lab.pages}/{self.name}?reset&token={self.lab.token}")
        self.wait_for_the_kernel()
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def wait_for_the_kernel(self):
        self._wait(f"{KERNEL}?.status === 'idle' && {KERNEL}.connectionStatus === 'connected'")

    def _wait(self, condition):
        self.page.wait_for_function(f"() => {condition}", timeout=PATIENCE_S * 1000, polling=100)

    def start(self, code):
        """Adds a cell and starts it. Returns its index."""
        return self.page.evaluate(START_CELL, textwrap.dedent(code).strip())

    def finish(self, index, raises=False):
        """Waits for the cell that was started last. Returns its outputs; an unexpected exception fails the test."""
        self._wait("window.cellIsDone")
        outputs = self.page.evaluate(OUTPUTS, index)
        errors = ["\n".join(output["traceback"]) for output in outputs if output["output_type"] == "error"]
        assert bool(errors) == raises, errors
        return outputs

    def run(self, code, raises=False):
        """Runs a new cell. Returns a locator for its output area."""
        index = self.start(code)
        self.finish(index, raises)
        return self.page.locator(f".jp-Cell[data-windowed-list-index='{index}'] .jp-OutputArea").first

    def explorer(self, code):
        """Runs a cell that shows a widget. Returns a locator for the widget."""
        widget = self.run(code).locator(".observatory")
        widget.locator(".obs-header").wait_for()
        return widget

    def value(self, expression):
        """The value of an expression in the kernel, through JSON."""
        outputs = self.finish(self.start(f"import json; print(json.dumps({expression}))"))
        return json.loads("".join("".join(output.get("text", "")) for output in outputs))

    def command(self, name, **arguments):
        """Runs one of JupyterLab's own commands."""
        script = "async ([name, args]) => { await jupyterapp.commands.execute(name, args); }"
        self.page.evaluate(script, [name, arguments])

    def set_theme(self, theme):
        self.command("apputils:change-theme", theme=theme)
        self._wait(f"document.body.dataset.jpThemeName === {json.dumps(theme)}")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def reopen_on_a_fresh_kernel(self):
        self.page.evaluate("() => jupyterapp.shell.currentWidget.context.save()")
        self.page.goto("about:blank")
        self.lab.stop_kernels()
        self._open()
