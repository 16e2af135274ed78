"""Has an environment stepped on the thread that made it, while TensorFlow runs on another."""

import signal
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any

from tf_hrl.core.signals import stopping_on_signals

Answer = tuple[Any, BaseException | None]


class CallerThread:
    """A simulator may be tied to the thread that made it, as an OpenGL context is.

    Attributes:
        helper: The thread that takes whatever has to run beside the caller's.
    """

    def __init__(self) -> None:
        self.helper = ThreadPoolExecutor(1)
        self._requests: SimpleQueue[tuple[Callable[[], Any], Callable[[Answer], None]] | None] = (
            SimpleQueue()
        )
        self._answers: SimpleQueue[Answer] = SimpleQueue()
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
        self._requests.put((partial(function, *arguments), self._answers.put))
        result, error = self._answers.get()
        if error is not None:
            raise error
        return result

    def begin(self, function: Callable[..., Any], *arguments: Any) -> Future:
        """Like `call`, but the program goes on meanwhile. Later calls wait for their turn."""
        future: Future = Future()

        def keep(answer: Answer) -> None:
            result, error = answer
            future.set_exception(error) if error else future.set_result(result)

        self._requests.put((partial(function, *arguments), keep))
        return future

    def _serve(self) -> None:
        try:
            while request := self._requests.get():
                request[1](self._answer(request[0]))
        except BaseException:  # raised by some other signal's handler
            self._serve()
            raise
        finally:
            self._is_serving = False

    def _answer(self, request: Callable[[], Any]) -> Answer:
        try:
            self._is_in_call = True
            return request(), None
        except BaseException as error:
            return None, error
        finally:
            self._is_in_call = False
