"""What only a real kernel shows: its first import, a true interrupt, and its death."""

import contextlib

from jupyter_client.manager import start_new_kernel

import observatory
from tests.support import toy


@contextlib.contextmanager
def kernel(folder):
    environment = toy.environment(IPYTHONDIR=str(folder / ".ipython"), JUPYTER_RUNTIME_DIR=str(folder))
    manager, client = start_new_kernel(startup_timeout=180, cwd=str(folder), env=environment)

    def run(code, when_ready=None):
        texts = []

        def note(message):
            content = message["content"]
            texts.append(
                content.get("text") or content.get("ename") or content.get("data", {}).get("text/plain")
            )
            if when_ready and "ready" in content.get("text", ""):
                when_ready()

        client.execute_interactive(code, output_hook=note, timeout=180, stop_on_error=False)
        return "\n".join(filter(None, texts))

    try:
        yield manager, client, run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_kernels_life_and_what_the_next_one_finds(tmp_path):
    with kernel(tmp_path) as (manager, client, run):
        assert "recording 'notebook' to .observatory/" in run("%load_ext observatory")
        assert run("import sys; [m for m in ('torch', 'numpy', 'anywidget') if m in sys.modules]") == "[]"
        run(
            "import asyncio, os, time, observatory\nfrom tests.support import "
            "toy\nobservatory.register_lens(toy.ToyLens)"
        )
        awaiting = "with observatory.region('async'):\n    await asyncio.sleep(0)\n    toy.work()"
        assert run(awaiting) == "observatory: no warnings"
        assert "explorer; awaited" in run(f"%%observe awaited\n{awaiting}")
        text = run(
            "toy.work(lambda: (print('ready', flush=True), time.sleep(170)))", manager.interrupt_kernel
        )
        assert "KeyboardInterrupt" in text and "observatory: " in text
        client.execute("toy.work(lambda: os.kill(os.getpid(), 9))")
        manager.provisioner.process.wait(180)
    [path] = (tmp_path / ".observatory").iterdir()
    main, awaited = observatory.open(path)
    assert [record.status for record in main.records] == ["ok", "interrupted", "interrupted"]
    assert (str(main.records[0].site), awaited.records[0].region) == ("Cell In[4]:3", ("async", "edge"))
    assert main.findings[0].title == "The process died during `work #3`"
    with kernel(tmp_path) as (_, _, run):
        text = run("%load_ext observatory\n%observatory open")
    assert "the last kernel died" in text and "died during `work #3`" in text
    assert path.name in text and "notebook: 1 error" in text
