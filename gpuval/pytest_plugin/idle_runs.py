"""Fails a strict pytest run in which no input was compared with anything, as the command line does."""

import pytest

# The name of a test's property, which says whether it compared anything. Properties also cross from xdist's workers.
COMPARED = "gpuval_compared"


class IdleRunGuard:
    """A plugin that follows the tests of a strict run. The tests of any other run do not have the property."""

    def __init__(self) -> None:
        self._answers: set[object] = set()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._answers.update(value for name, value in report.user_properties if name == COMPARED)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._answers == {False} and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if self._answers == {False}:
            terminalreporter.write_line("gpuval: nothing was compared, which fails a strict run", red=True)
