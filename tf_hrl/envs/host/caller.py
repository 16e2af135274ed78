"""Has an environment stepped on the thread that made it, while TensorFlow runs on another."""

import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any

from tf_hrl.core.signals import stopping_on_signals


class CallerThread:
    """A simulator may be tied to the thread that made it, as an OpenGL context is.

    Attributes:
        helper: The thread that takes whatever has to run beside the caller's.
    """

    def __init__(self) -> None:
        self.helper = ThreadPoolExecutor(1)
        self._requests: SimpleQueue[Callable[[], Any] | None] = SimpleQueue()
        self._answers: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
        self._is_serving = self._is_in_call = False

    def drive(self, program: Callable[[], Any]) -> Any:
        """Runs `program` on the helper, and meanwhile runs here whatever it passes to `call`.

        A signal waits for its end, or the program's variables could be read half written. A second
        one breaks into the call under way.
        """

        def on_signal() -> None:
            if self._is_in_call and len(received) > 1:
                raise KeyboardInterrupt

        try:
            with stopping_on_signals(on_signal) as received:
                self._is_serving = True
                running = self.helper.submit(program)
                running.add_done_callback(lambda _: self._requests.put(None))
                self._serve()
        finally:
            for number in received:
                signal.raise_signal(number)
        return running.result()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Runs a function on the thread that is in `drive`, if there is one."""
        if not self._is_serving:
            return function(*arguments)
        self._requests.put(partial(function, *arguments))
        result, error = self._answers.get()
        if error is not None:
            raise error
        return result

    def _serve(self) -> None:
        try:
            while request := self._requests.get():
                self._answers.put(self._answer(request))
        except BaseException:  # raised by some other signal's handler
            self._serve()
            raise
        finally:
            self._is_serving = False

    def _answer(self, request: Callable[[], Any]) -> tuple[Any, BaseException | None]:
        try:
            self._is_in_call = True
            return request(), None
        except BaseException as error:
            return None, error
        finally:
            self._is_in_call = False
