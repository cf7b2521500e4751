"""Running a detector beside two threads that talk to the fleet's server. Detection never waits for them."""

from __future__ import annotations

import math
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Self

from canc_fleet import messages
from canc_fleet.client import Client, FleetError
from canc_fleet.terminal.errand import Errand
from canc_fleet.terminal.evidence import Evidence, is_reported
from canc_fleet.terminal.folder import occupied
from canc_fleet.terminal.outbox import Outbox
from canc_fleet.terminal.updates import Updates
from canc_runtime.artifact import Artifact
from canc_runtime.buses import Channels
from canc_runtime.errors import CancError, Note
from canc_runtime.events import Event
from canc_runtime.files import StrPath
from canc_runtime.frames import Frames
from canc_runtime.packs import Rank
from canc_runtime.replay import Modes, Replay, Result
from canc_runtime.text import printable

if TYPE_CHECKING:
    from canc_runtime.live.listener import Listener, Update

_LONGEST_SECONDS = 86_400
_LEAST_QUEUE_BYTES = 1 << 14
_MOST_NOTICES = 64
_CHECK_INS_A_FETCH = 10  # of a release that was fetched and not taken
_NEVER_TAKEN = (413, 422)
_SERVER_FAULT = 500


class Terminal:
    """Open it with `with`. It uses `folder` alone, and tells of what happens in `Note` warnings.

    `wait` bounds the seconds that it spends on the server before a log's first frame, and again when it closes.
    """

    def __init__(
        self,
        artifact: Artifact,
        url: str,
        token: StrPath,
        folder: StrPath,
        *,
        ca: StrPath | None = None,
        hold: bool = False,
        evidence_frames: int = 32,
        queue_bytes: int = 64 << 20,
        check_in: float = 60,
        wait: float = 5,
    ) -> None:
        if artifact.manifest["kind"] != "detector":
            raise CancError(f"{artifact.folder} holds a bare model, and only a detector can join a fleet")
        if hold and not artifact.manifest.get("updates"):
            raise CancError(f"{artifact.folder} takes no updates to hold; give its spec an `updates` block")
        for what, value, least, most in (
            ("the frames of evidence", evidence_frames, 0, messages.MAX_REPORT_FRAMES),
            ("the queue's bytes", queue_bytes, _LEAST_QUEUE_BYTES, 1 << 40),
            ("the seconds between check-ins", check_in, 0.1, _LONGEST_SECONDS),
            ("the seconds to wait", wait, 0, _LONGEST_SECONDS),
        ):
            if not least <= value <= most:
                raise CancError(f"{what} must be from {least:,} to {most:,}, not {value:,}")
        self._artifact, self._folder, self._hold, self._wait = artifact, Path(folder), hold, wait
        self._evidence_frames, self._queue_bytes, self._interval = evidence_frames, queue_bytes, check_in
        self._connect: Callable[[], Client] = lambda: Client(url, token, ca)
        self._own_files = [Path(path) for path in (token, ca) if path]
        self._notices: deque[str] = deque(maxlen=_MOST_NOTICES)
        self._resources: ExitStack | None = None
        self._fetched: tuple[messages.Offer | None, float] = None, -math.inf
        self._misfit: str | None = None
        self._batch_size = messages.MAX_BATCH_REPORTS

    def __enter__(self) -> Self:
        if self._resources:
            raise CancError("a terminal is opened once; make another")
        say = self._notices.append
        with ExitStack() as stack:
            self._client = stack.enter_context(self._connect())
            stack.enter_context(occupied(self._folder, self._own_files))
            self._updates = Updates(self._folder, self._artifact, self._hold, say)
            self._outbox = Outbox(self._folder, self._queue_bytes, say)
            stack.callback(self._outbox.close)
            self._checking_in = Errand("checking in", self._check_in, self._interval, say)
            self._uploading = Errand("sending reports", self._upload, self._interval, say)
            stack.callback(self._checking_in.stop)
            stack.callback(self._uploading.stop)
            self._uploading.prompt()
            self._resources = stack.pop_all()
        self._replay: Replay | None = None
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._opened():
            if failure is None:
                deadline = time.monotonic() + self._wait
                self._uploading.hurry()
                if self._replay:
                    self._checking_in.wait(deadline)  # a pack may be on its way
                    self._attend(self._replay, now=True)
                    self._checking_in.finish(deadline)
                self._uploading.wait(deadline)
        self._tell()

    @property
    def loaded(self) -> Rank | None:
        """The version of the pack that the detector runs, if any."""
        return self._updates.loaded

    @property
    def sent(self) -> int:
        return self._outbox.sent

    @property
    def waiting(self) -> int:
        return self._outbox.waiting

    @property
    def lost(self) -> int:
        return self._outbox.lost

    def stream(
        self,
        log: StrPath | Frames | Iterable[Frames],
        channels: Channels | None = None,
        modes: Modes | None = None,
        *,
        exact_scores: bool = True,
    ) -> Iterator[Result]:
        """`Artifact.stream`, with reports, and with updates between chunks."""
        evidence = self._new_evidence()
        versions: deque[Rank | None] = deque()  # results lag behind their chunks

        def between(replay: Replay) -> None:
            if replay is not self._replay:
                self._attend(replay)
                # A log is over in a moment, and loses no frame by waiting.
                self._checking_in.finish(time.monotonic() + self._wait)
            self._attend(replay)
            versions.append(self.loaded)

        for result in self._artifact.stream(log, channels, modes, exact_scores=exact_scores, between=between):
            self._report(evidence, _reported(result.events), [result], [], versions.popleft())
            yield result

    def follow(self, listener: Listener) -> Iterator[Update]:
        """Iterate over this in place of an open listener of the same artifact."""
        evidence = self._new_evidence()
        self._attend(listener.replay)
        for update in listener:
            events = _reported(update.events)
            self._report(evidence, events, update.results, listener.replay.unsettled() if events else [], self.loaded)
            self._attend(listener.replay)
            yield update

    def _opened(self) -> ExitStack:
        if self._resources is None:
            raise CancError("open the terminal first: `with Terminal(...) as terminal`")
        return self._resources

    def _new_evidence(self) -> Evidence:
        self._opened()
        return Evidence(self._artifact.manifest["stages"], self._evidence_frames)

    def _report(
        self,
        evidence: Evidence,
        events: Sequence[Event],
        settled: Sequence[Result],
        unsettled: Sequence[Result],
        loaded: Rank | None,
    ) -> None:
        """Called before the events are shown, so that one which was seen is on the disk."""
        if reports := evidence.reports(events, settled, unsettled, loaded):
            self._outbox.add(reports)
            self._uploading.prompt()

    def _attend(self, replay: Replay, now: bool = False) -> None:
        if self._updates.attend(replay, now) or self._replay is None:
            self._checking_in.prompt()
        self._replay = replay
        self._tell()

    def _tell(self) -> None:
        while self._notices:
            warnings.warn(printable(self._notices.popleft()), Note, stacklevel=2)

    # The rest runs in the errands' threads.

    def _check_in(self) -> None:
        status = self._updates.status.model_copy(update={"software": version("canc")})
        welcome: messages.Welcome = self._client.call(messages.CHECK_IN, _refusing(status, self._misfit))
        entry, misfit = self._artifact.manifest.get("updates"), None
        if entry and welcome.variant != entry["variant"]:
            misfit = (
                f"the terminal is enrolled for the variant {printable(welcome.variant[:64])}, and its detector is "
                f"built for {entry['variant']}, so no release will fit"
            )
        if misfit != self._misfit:  # or operators would see a terminal that is up to date
            if misfit:
                self._notices.append(misfit)
            self._misfit = misfit
            self._client.call(messages.CHECK_IN, _refusing(status, misfit))
        offer, (fetched, fetched_at) = welcome.release, self._fetched
        is_due = offer != fetched or time.monotonic() - fetched_at > _CHECK_INS_A_FETCH * self._interval
        if offer and is_due and self._updates.wants(Rank(*offer.rank)):
            self._updates.arrive(self._client.call(messages.FETCH_RELEASE))
            self._fetched = offer, time.monotonic()

    def _upload(self) -> None:
        """Halve a batch that the server refuses, until the report that it objects to stands alone."""
        while True:
            with self._outbox.batch(self._batch_size) as batch:
                if not batch:
                    return
                try:
                    self._client.call(messages.UPLOAD_REPORTS, messages.ReportBatch(reports=list(batch.values())))
                except FleetError as error:
                    if error.status not in (*_NEVER_TAKEN, _SERVER_FAULT):
                        raise
                    self._batch_size = max(len(batch) // 2, 1)
                    if error.status == _SERVER_FAULT:  # perhaps not the reports' doing, so they are kept
                        self._outbox.put_last(batch)
                        raise
                    if len(batch) == 1:
                        self._outbox.give_up(batch, str(error))
                else:
                    self._outbox.acknowledge(batch)
                    self._batch_size = min(2 * self._batch_size, messages.MAX_BATCH_REPORTS)


def _refusing(status: messages.CheckIn, reason: str | None) -> messages.CheckIn:
    return status.model_copy(update={"refusal": reason}) if reason else status


def _reported(events: Iterable[Event]) -> list[Event]:
    return [event for event in events if is_reported(event)]
