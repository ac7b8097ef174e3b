"""Measure the peak memory of a whole process tree."""

import contextlib
import threading

import psutil

_INTERVAL = 0.05


class Peak(threading.Thread):
    """Samples from outside. A page that forks share is counted once, and a mapped file's while it is resident."""

    def __init__(self, pid):
        super().__init__(daemon=True)
        self.root, self.bytes = psutil.Process(pid), 0
        self._over = threading.Event()
        self.start()

    def run(self):
        children = set()
        while not self._over.wait(_INTERVAL):
            with contextlib.suppress(psutil.Error):
                earlier, children = children, set(self.root.children(recursive=True))
                # Between vfork and exec, a new child seems to own all of its parent's memory.
                workers = earlier & children
                total = self.root.memory_info().rss + sum(each.memory_full_info().uss for each in workers)
                self.bytes = max(self.bytes, total)

    def megabytes(self):
        self._over.set()
        self.join()
        return self.bytes / 1e6
