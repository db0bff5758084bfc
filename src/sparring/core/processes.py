"""A child process that trades JSON values with its parent, and never outlives it.

The parent holds the only writing end of the child's stdin. However the parent ends, the system
closes that pipe, and the child takes that as its order to stop.
"""

import _thread
import json
import os
import queue
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any, Self

from sparring.errors import SparringError, TemporaryError

GRACE_SECONDS = 1.5  # for the child's `finally` blocks, such as leaving rooms on a server
REFUSED = 64  # the exit status after a SparringError, which is then the last line of stderr
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")

# The child's side. None in the inbox means that the parent has gone.
_inbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
_replies: IO[bytes] | None = None


class Child:
    """Runs a module as `python -m` would, for the length of a `with` block."""

    def __init__(self, module: str, *arguments: str) -> None:
        self.module, self._arguments = module, arguments
        self._lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        # In a group of its own, the child does not get the terminal's Ctrl-C.
        apart: dict[str, Any] = {"start_new_session": True}
        if sys.platform == "win32":
            apart = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
        start = f"from {__name__} import _host; _host()"
        try:
            self._stderr = tempfile.TemporaryFile()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", start, self.module, *self._arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
                env={**os.environ, **ONE_THREAD, "PYTHONIOENCODING": "utf-8"},
                **apart,
            )
        except OSError as error:
            raise SparringError(f"cannot start the process {self.module}: {error}") from error
        self.pid = self._process.pid
        pipe = self._process.stdout, self._lines
        threading.Thread(target=_read_lines, args=pipe, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        assert self._process.stdin is not None
        try:
            with suppress(OSError):
                self._process.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(GRACE_SECONDS)
        finally:
            self._process.kill()
            self._process.wait()
            self._stderr.close()

    def send(self, value: Any) -> None:
        assert self._process.stdin is not None
        try:
            _write_line(self._process.stdin, value)
        except OSError:
            raise self._death() from None

    def receive(self, timeout: float | None) -> Any:
        """The next reply, or None if there is none within `timeout` seconds.

        Once a dead child's replies are all read, this raises SparringError.
        """
        deadline = time.perf_counter() + (float("inf") if timeout is None else timeout)
        while True:
            try:
                # In short waits, because Ctrl-C does not end a wait on Windows.
                line = self._lines.get(timeout=min(max(deadline - time.perf_counter(), 0), 0.2))
                break
            except queue.Empty:
                if time.perf_counter() >= deadline:
                    return None
        if line is None:
            self._lines.put(None)
            raise self._death()
        return json.loads(line)

    def _death(self) -> SparringError:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(GRACE_SECONDS)
        status = self._process.returncode
        self._stderr.seek(max(0, self._stderr.seek(0, os.SEEK_END) - 4096))
        lines = self._stderr.read().decode(errors="replace").strip().splitlines()
        if lines and status == REFUSED:
            return SparringError(lines[-1])
        if status is not None and status < 0:
            return TemporaryError(f"the process {self.module} was killed by signal {-status}")
        cause = f": {lines[-1]}" if lines and status else ""
        return SparringError(f"the process {self.module} ended early, with status {status}{cause}")


def child_messages() -> Iterator[Any]:
    """In the child: what the parent sends, in order.

    When the parent stops or dies, KeyboardInterrupt is raised wherever the child then is.
    """
    while (line := _inbox.get()) is not None:
        yield json.loads(line)


def reply(value: Any) -> None:
    """In the child: send a value, other than None, to the parent."""
    if _replies is None:
        raise SparringError("this module is run by Sparring itself, as a child process")
    _write_line(_replies, value)


def _write_line(pipe: IO[bytes], value: Any) -> None:
    pipe.write(json.dumps(value).encode() + b"\n")
    pipe.flush()


def _read_lines(pipe: IO[bytes], lines: queue.SimpleQueue[bytes | None]) -> None:
    with suppress(OSError), pipe:
        for line in pipe:
            if line.endswith(b"\n"):  # or else its writer died halfway
                lines.put(line)
    lines.put(None)


def _follow_parent(pipe: IO[bytes]) -> None:
    _read_lines(pipe, _inbox)
    if sys.platform == "win32":
        _thread.interrupt_main()
    else:  # a real signal also wakes a main thread that is waiting
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    time.sleep(GRACE_SECONDS)  # a compiler or a long system call may not notice the interrupt
    os._exit(0)


def _host() -> None:
    """The child's entry point. It watches the parent before the module's slow imports begin."""
    global _replies
    # The pipes move to private descriptors, where no library's print or read can disturb them.
    messages, _replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    del sys.argv[0]
    status = 0
    try:
        threading.Thread(target=_follow_parent, args=(messages,), daemon=True).start()
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    except KeyboardInterrupt:
        pass
    except SparringError as error:
        sys.stdout.flush()
        print("\n" + " ".join(str(error).split()), file=sys.stderr)
        status = REFUSED
    except BaseException:
        sys.stdout.flush()
        traceback.print_exc()
        status = 1
    finally:
        with suppress(OSError):
            sys.stderr.flush()
        os._exit(status)  # an orderly exit would wait on the thread that is reading the pipe
