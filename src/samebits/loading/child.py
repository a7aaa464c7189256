"""Starts and stops the process in which a load's checks run.

A check seeds generators, poisons fresh memory and needs torch's default settings. All of those
belong to a whole process, so it gets one of its own.
"""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import SamebitsError
from ..formats.manifest import Backend
from ..formats.record import Record
from ..support.forks import LOADING

# Not multiprocessing: that would import the user's __main__, and refuses in a daemonic worker.
# prctl has the kernel kill it with its parent. Imports are a third faster with few collections.
_PROGRAM = f"""
import ctypes, gc, os, sys
ctypes.CDLL(None).prctl(1, 9)
_, parent, channel, device, *sys.path[:] = sys.argv
gc.set_threshold(100_000)
if os.getppid() == int(parent):
    from {__package__}.child_main import serve
    serve(int(channel), device)
"""
_GPU_BYTES = 4 * 2**30  # Enough for a CUDA context and the small cases.
_CORES_FOR_TWO = 12


@dataclass(frozen=True)
class Outcome:
    """What a check found.

    Attributes:
        replaced: The ATen ops behind a bitwise claim whose kernels are others in the parent.
        broke_gpu: A kernel faulted, after which every CUDA call of that process fails.
    """

    record: Record
    replaced: list[str]
    broke_gpu: bool


class Crash(Exception):
    """The process ended before it had answered. The message says how."""


class Child:
    """Calls the functions of `child_main`, with the caller's libraries and on the caller's GPU."""

    def __init__(self, device: Backend) -> None:
        self._printed = tempfile.TemporaryFile()  # noqa: SIM115
        self._is_ready = False
        path = [each for each in sys.path if isinstance(each, str)]
        path.append(str(Path(__file__).parents[2]))  # It may have come in another way.
        with LOADING:  # A fork would keep the other end open, and so hide a crash.
            from multiprocessing import Pipe, spawn  # Few loads need it.

            python = [spawn.get_executable(), "-P", *["-O"] * sys.flags.optimize, "-c", _PROGRAM]
            self._channel, theirs = Pipe()
            try:
                self._process = subprocess.Popen(
                    [*python, str(os.getpid()), str(theirs.fileno()), device, *path],
                    stdin=subprocess.DEVNULL,
                    stdout=self._printed,
                    stderr=self._printed,
                    pass_fds=[theirs.fileno()],
                    env=os.environ | (_share_gpu() if device == "cuda" else {}),
                    start_new_session=True,  # Ctrl-C reaches the parent, which stops it.
                )
            except OSError as error:
                raise _cannot_start(str(error)) from None
            finally:
                theirs.close()

    def send(self, function: str, *arguments: object) -> None:
        """Begins a call, and does not wait for it."""
        with suppress(ConnectionError):  # `receive` says why.
            self._channel.send((function, arguments))

    def receive(self) -> Any:
        """Waits for the next answer, or raises the SamebitsError that was met in its place."""
        try:
            if not self._is_ready:
                self._is_ready = self._channel.recv()
            answer = self._channel.recv()
        except (EOFError, ConnectionError):
            ending = self._ending()
            raise Crash(ending) if self._is_ready else _cannot_start(f"it {ending}") from None
        if isinstance(answer, SamebitsError):
            raise answer
        return answer

    def stop(self) -> None:
        """Kills the process and waits for it, so that its GPU memory is free on return."""
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._channel.close()
        self._printed.close()

    def _ending(self) -> str:
        code = self._process.wait()
        if code < 0:
            return f"was killed by signal {-code} ({signal.strsignal(-code)})"
        self._printed.seek(0)
        printed = self._printed.read().decode(errors="replace").strip()
        return f"exited with status {code}: {' '.join(printed.splitlines()[-1:])}"


def has_room_for_two(device: Backend) -> bool:
    """Tells whether a second process would take nothing from the compilers or the caller."""
    import torch

    has_memory = device != "cuda" or torch.cuda.mem_get_info()[0] >= 4 * _GPU_BYTES
    return len(os.sched_getaffinity(0)) >= _CORES_FOR_TWO and has_memory


def _share_gpu() -> dict[str, str]:
    """Makes room on the current GPU, and returns the variable that shows a child only that one."""
    import torch

    if torch.cuda.memory_reserved() and torch.cuda.mem_get_info()[0] < _GPU_BYTES:
        torch.cuda.empty_cache()
    gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
    # A process sees one MIG instance at most, and the inherited variable names it.
    return {} if " MIG " in gpu.name else {"CUDA_VISIBLE_DEVICES": f"GPU-{gpu.uuid}"}


def _cannot_start(cause: str) -> SamebitsError:
    return SamebitsError(
        f"the process that checks the kernels could not start: {cause}\n"
        "If the GPU is full or admits only one process, load them before the model goes there. "
        "verify=False loads them with no check"
    )
