"""Treats SIGTERM and SIGHUP as Ctrl-C, and names the signal that ended a child."""

import signal
import time

INTERRUPTED = 128 + signal.SIGINT  # the exit status after Ctrl-C
GRACE_SECONDS = 2  # that a helper process gets to clean up, once it is told to stop
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT, signal.SIGTRAP, signal.SIGSYS}
_REPEAT_SECONDS = 5.0


class StopSignals:
    """The handler that turns Ctrl-C, SIGTERM and SIGHUP into a KeyboardInterrupt, so that all three clean up alike."""

    def __init__(self) -> None:
        self._received: int | None = None
        self._received_at = 0.0
        self._deferred = False

    def install(self) -> None:
        """Begin to catch the signals, and hold them back until `allow` is called.

        A signal that is ignored stays ignored: that is how `nohup` and a shell's background jobs work.
        """
        self._deferred = True
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._handle)
        # Were this one ignored by whoever started gpuval, the kernel would discard the exit status of every child.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def allow(self) -> None:
        """Let signals interrupt from now on. Raise KeyboardInterrupt if one has come already."""
        was_deferred, self._deferred = self._deferred, False
        if was_deferred and self._received is not None:
            raise KeyboardInterrupt

    def uninstall(self) -> None:
        """Let the signals end the process at once, now that nothing is left to clean up."""
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, signal.SIG_DFL)

    @property
    def exit_status(self) -> int:
        """The status with which a shell expects an interrupted program to end: 128 plus the signal's number."""
        return INTERRUPTED if self._received is None else 128 + self._received

    def _handle(self, number: int, _frame: object) -> None:
        # `timeout` and a closing terminal send their signal twice. The second must not cut the clean-up short.
        is_repeat = self._received is not None and time.monotonic() - self._received_at < _REPEAT_SECONDS
        if is_repeat and number != signal.SIGINT:
            return
        self._received, self._received_at = number, time.monotonic()
        if not self._deferred:
            raise KeyboardInterrupt


STOP_SIGNALS = StopSignals()


def interrupt_when_told_to_stop() -> None:
    """Make a helper process raise KeyboardInterrupt at the first stop signal, and die if it lingers after that."""

    def stop(_number: int, _frame: object) -> None:
        ignore_stop_signals()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(GRACE_SECONDS)
        raise KeyboardInterrupt

    for number in _STOP_SIGNALS:
        # SIGTERM is how the parent ends a helper, so it counts even where it was ignored.
        if number == signal.SIGTERM or signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, stop)


def ignore_stop_signals() -> None:
    """Let a process that is ending already finish undisturbed."""
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda _number, _frame: None)


def name_signal(number: int) -> str:
    """Return a signal's name, such as SIGSEGV."""
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")


def is_fault_signal(number: int) -> bool:
    """Tell whether a process brings this signal on itself by crashing. Any other signal was sent from outside."""
    return number in _FAULTS


def describe_exit(status: int) -> str:
    """Say how a process ended. A negative status is the number of the signal that killed it."""
    if status < 0:
        return f"died of signal {-status} ({signal.strsignal(-status)})"
    return f"exit status {status}"
