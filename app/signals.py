"""Stop signals: Ctrl-C, SIGTERM and a closed terminal."""

import contextlib
import signal
import socket
import threading
from collections.abc import Callable, Iterator

_STOP_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGBREAK")


class Interrupted(KeyboardInterrupt):
    """A stop signal, which unwinds the stack as Ctrl-C does."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def raise_on_signals() -> contextlib.AbstractContextManager[None]:
    """Raise `Interrupted` at a stop signal, so that `finally` blocks and exit handlers run."""

    def raise_interrupted(signal_number: int) -> None:
        raise Interrupted(signal_number)

    return _handle_stop_signals(raise_interrupted)


@contextlib.contextmanager
def defer_signals() -> Iterator[list[int]]:
    """Collect the numbers of stop signals in a list, to act on at a safe moment."""
    received: list[int] = []
    with _handle_stop_signals(received.append):
        yield received


@contextlib.contextmanager
def call_on_signal(callback: Callable[[], None]) -> Iterator[None]:
    """Run `callback` on another thread at a signal, even if the main thread is blocked."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    listener = threading.Thread(target=lambda: callback() if reader.recv(1) else None)
    previous_descriptor = signal.set_wakeup_fd(writer.fileno())
    listener.start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous_descriptor)
        writer.close()
        listener.join()
        reader.close()


@contextlib.contextmanager
def _handle_stop_signals(handler: Callable[[int], None]) -> Iterator[None]:
    numbers = [number for number in signal.Signals if number.name in _STOP_SIGNAL_NAMES]
    # Under nohup, a hang-up is meant to be ignored.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    previous_handlers = {
        number: signal.signal(number, lambda received, _: handler(received)) for number in numbers
    }
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)
