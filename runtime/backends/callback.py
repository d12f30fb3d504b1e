"""A Python function that the engine calls. Its exceptions cannot pass through the engine, so they wait here."""

from collections.abc import Callable, Generator
from typing import Any


class Callback:
    def __init__(self, signature: Any, function: Callable[[Any], None]) -> None:
        """`signature` is a ctypes function type of one pointer, and `function` gets what that points to."""
        self._failures: list[BaseException] = []
        calls = _calls(function, self._failures)
        next(calls)
        self.pointer = signature(calls.send)

    def raise_failure(self) -> None:
        """Call it when the engine has returned."""
        if self._failures:
            try:
                raise self._failures[0]
            finally:
                self._failures.clear()


def _calls(function: Callable[[Any], None], failures: list[BaseException]) -> Generator[None, Any, None]:
    """Calls `function` with each argument that it is sent, unless a failure is waiting.

    A Ctrl-C that arrives while the engine works is raised as soon as Python runs again. In a plain function that is
    before its `try`, and ctypes would drop the exception. A generator resumes inside its `try`.
    """
    while True:
        try:
            while True:
                argument = yield
                if not failures:
                    function(argument.contents)
        except GeneratorExit:
            return
        except BaseException as failure:
            failures.append(failure)
