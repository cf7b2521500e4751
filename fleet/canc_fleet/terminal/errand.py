"""A thread that repeats one exchange with the server, and backs off while it fails."""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Callable

from canc_runtime.errors import CancError

FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 1.0, 300.0
_PAUSE_SECONDS = 0.5  # between rounds that are prompted, so that reports go in batches


class Errand:
    def __init__(self, name: str, work: Callable[[], None], every: float, say: Callable[[str], None]) -> None:
        self._name, self._work, self._every, self._say = name, work, every, say
        self._changed = threading.Condition()
        self._prompted = self._hurried = self._busy = self._stopped = False
        self._ended_at = self._retry_at = self._barred_until = time.monotonic()
        self._backoff = 0.0  # none while all is well
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)

    def prompt(self) -> None:
        """There is something to do. It waits for its turn."""
        with self._changed:
            if self._thread.ident is None:
                self._hurried = True
                self._thread.start()
            else:
                self._prompted = True
            self._changed.notify_all()

    def hurry(self) -> None:
        """Do what is pending without waiting, unless the server asked for the wait."""
        with self._changed:
            self._hurried |= self._prompted or (bool(self._backoff) and not self._busy)
            self._changed.notify_all()

    def wait(self, deadline: float) -> None:
        """Until the hurried round has ended, well or badly, or until the deadline."""
        with self._changed:
            self._changed.wait_for(
                lambda: not self._busy and (not self._hurried or self._barred_until > deadline),
                deadline - time.monotonic(),
            )

    def finish(self, deadline: float) -> None:
        self.hurry()
        self.wait(deadline)

    def stop(self) -> None:
        """A request under way is left to time out by itself."""
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def _due_at(self) -> float:
        if self._hurried:
            return self._barred_until
        if self._backoff:
            return self._retry_at
        return self._ended_at + (min(_PAUSE_SECONDS, self._every) if self._prompted else self._every)

    def _serve(self) -> None:
        while self._take_turn():
            failure = None
            try:
                self._work()
            except CancError as error:
                failure = error
            except RuntimeError:  # httpx's word for a client that was closed meanwhile
                if not self._stopped:
                    raise
            with self._changed:
                self._end_turn(failure)
                self._changed.notify_all()

    def _take_turn(self) -> bool:
        with self._changed:
            while not self._stopped and (left := self._due_at() - time.monotonic()) > 0:
                self._changed.wait(left)
            self._busy, self._prompted, self._hurried = not self._stopped, False, False
            return self._busy

    def _end_turn(self, failure: CancError | None) -> None:
        self._busy, self._ended_at = False, time.monotonic()
        if failure is None:
            if self._backoff:
                self._say(f"{self._name} works again")
            self._backoff = 0.0
            return
        if not self._backoff:
            self._say(f"{self._name} failed, and will be tried again: {failure}")
        self._backoff = min(max(2 * self._backoff, FIRST_RETRY_SECONDS), LAST_RETRY_SECONDS)
        asked = getattr(failure, "retry_after", None) or 0
        self._hurried |= bool(asked)
        self._barred_until = self._ended_at + asked
        # The jitter keeps a fleet from coming back all at once.
        self._retry_at = self._ended_at + max(asked, self._backoff * random.uniform(0.5, 1))
