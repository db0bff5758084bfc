"""Makes Ctrl-C and SIGTERM wait a little, for a point at which a stage can give its state."""

import _thread
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

PATIENCE_SECONDS = 8.0  # Docker sends SIGKILL after 10
ECHO_SECONDS = 0.3  # a launcher may pass on a signal that its whole process group also got


class Signals:
    def __init__(self) -> None:
        self.patient = False  # until it is set, a signal interrupts at once
        self._first: float | None = None
        self._timer = threading.Timer(PATIENCE_SECONDS, _thread.interrupt_main)

    @property
    def received(self) -> bool:
        return self._first is not None

    @contextmanager
    def caught(self) -> Iterator[None]:
        """Only signals that would have raised KeyboardInterrupt are affected."""
        self.patient = False
        with ExitStack() as stack:
            on_main_thread = threading.current_thread() is threading.main_thread()
            for number in (signal.SIGINT, signal.SIGTERM):
                if on_main_thread and signal.getsignal(number) is signal.default_int_handler:
                    stack.callback(signal.signal, number, signal.default_int_handler)
                    signal.signal(number, self._receive)
            stack.callback(lambda: self._timer.cancel())
            yield
        if self.received:
            raise KeyboardInterrupt

    def _receive(self, number: int, _frame: object) -> None:
        if self.patient and self._first is None:
            self._first = time.perf_counter()
            self._timer = threading.Timer(PATIENCE_SECONDS, _thread.interrupt_main, (number,))
            self._timer.daemon = True
            self._timer.start()
        elif self._first is None or time.perf_counter() - self._first > ECHO_SECONDS:
            raise KeyboardInterrupt
