"""Times a call, or runs a command as a user would and watches its time and memory from outside."""

import os
import socket
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

BREACH = 3


@dataclass(frozen=True)
class Watched:
    began: float
    seconds: float
    samples: list[tuple[float, int]]
    printed: str

    def peak_gigabytes(self, start=0, end=float("inf")):
        """Of the command and its servers together."""
        return max((used for at, used in self.samples if start <= at <= end + 0.1), default=0) / 1e9


def watch(folder, *words, **variables):
    began, samples = time.time(), []
    with tempfile.TemporaryFile() as printed, tempfile.TemporaryFile() as errors:
        options = {"cwd": folder, "env": os.environ | variables, "stdout": printed, "stderr": errors}
        process = psutil.Popen(list(map(str, words)), **options)
        while True:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                samples.append((time.time(), sum(member.memory_info().rss for member in family)))
            with suppress(psutil.TimeoutExpired):
                status = process.wait(0.1)
                break
        printed.seek(0)
        errors.seek(0)
        if status not in (0, BREACH):
            sys.exit(f"{words} failed:\n{errors.read().decode()}")
        return Watched(began, time.time() - began, samples, printed.read().decode())


def loanwood(folder, *arguments):
    return watch(folder, sys.executable, "-m", "loanwood", *arguments)


def seconds(work, repeats=1):
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - start) / repeats


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
