"""The fleet protocol, version 1: every route, request, reply and limit.

Bodies are JSON, apart from packs. Every request has `Authorization: Bearer TOKEN`. A terminal's routes name no
terminal, as its token does. Any status from 400 up comes with a `Problem`:

    401 no token, or a wrong or revoked one     409 not allowed in the present state     422 a malformed request
    403 a token of the other role               413 too large                            429 wait for `Retry-After`
    404 no such thing                           408 the body came too slowly             503 try again later

Times named `*_at` are whole seconds since 1970. `time_us` is on the bus's own clock.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from canc_runtime.packs import MAX_ROOTS

PREFIX = "/api/v1"
DEFAULT_PORT = 8470

MAX_BODY_BYTES = 1 << 20  # a sender must also split a batch that would be larger
MAX_NESTING = 8
MAX_BATCH_REPORTS = 100
MAX_REPORT_FRAMES = 64
MAX_CANDIDATE_REPORTS = 1000
MAX_CAPACITY = 1024
MAX_PAGE, DEFAULT_PAGE = 500, 100
MAX_BUCKETS, MAX_COUNTED_CLASSES = 1000, 8
MAX_APPROVED = 2048  # for one variant
MAX_PAGE_BYTES = 4 << 20  # of reports or releases, so a page can be shorter than its `limit`
MAX_LABEL, MAX_SENTENCE, MAX_SIGNATURE_TEXT = 128, 1000, 16384

_NO_NUL = r"^[^\x00]*$"  # PostgreSQL cannot store one; a constrained string also refuses a lone surrogate
Label = Annotated[str, StringConstraints(max_length=MAX_LABEL, pattern=_NO_NUL)]
Sentence = Annotated[str, StringConstraints(max_length=MAX_SENTENCE, pattern=_NO_NUL)]
SignatureText = Annotated[str, StringConstraints(min_length=1, max_length=MAX_SIGNATURE_TEXT, pattern=_NO_NUL)]
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$")]  # safe in a URL's path
VariantName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,31}$")]
ReportId = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9._:-]{1,64}$")]
Layout = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
PublicKey = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
Byte = Annotated[int, Field(ge=0, le=255)]
Unsigned = Annotated[int, Field(ge=0, lt=1 << 32)]
Microseconds = Annotated[int, Field(ge=-(1 << 63), lt=1 << 63)]
Seconds = Annotated[int, Field(ge=0, lt=1 << 37)]
Number = Annotated[int, Field(ge=1, lt=1 << 53)]  # the server's own, for a report, a candidate or a release
Capacity = Annotated[int, Field(ge=0, le=MAX_CAPACITY)]
Rank = tuple[Byte, Unsigned, Unsigned]  # root, epoch, counter
Role = Literal["terminal", "operator"]
State = Literal["candidate", "live", "shadow", "rejected", "retired"]
APPROVED = ("live", "shadow")


class Message(BaseModel):
    """Unknown fields are dropped, so that either end can be newer than the other."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Problem(Message):
    detail: str


# What a terminal sends and gets.


class CheckIn(Message):
    layout: Layout | None = None  # none if its detector takes no updates
    capacity: Capacity = 0
    loaded: Rank | None = None
    held: Rank | None = None  # fetched, and waiting to be accepted
    refusal: Sentence | None = None  # why it refused the last pack
    software: Label = ""  # its version of canc


class Offer(Message):
    rank: Rank
    size: int


class Welcome(Message):
    name: str
    variant: str
    release: Offer | None  # the newest for its variant and layout, even if it has that already


class ReportedEvent(Message):
    """The fields of `canc_runtime.Event`, so `ReportedEvent.model_validate(vars(event))` makes one."""

    time_us: Microseconds
    kind: Literal["alarm", "status"]
    rule: Label
    bus: Label
    id: Annotated[str, StringConstraints(pattern=r"^([0-9A-F]{3}|[0-9A-F]{8})$")] | None = None
    name: Label | None = None
    stage: Label | None = None
    verdict: Label | None = None
    observed: float = 0
    limit: float = 0
    unit: Label = ""
    frames: Unsigned = 1
    message: Sentence = ""


class ReportedFrame(Message):
    """A row of `canc_runtime.Frames`, with its bus by name and its payload in hex."""

    time_us: Microseconds
    bus: Label
    id: Annotated[int, Field(ge=0, lt=1 << 29)]
    flags: Byte = 0
    length: Annotated[int, Field(ge=0, le=64)]
    data: Annotated[str, StringConstraints(pattern=r"^([0-9A-Fa-f]{2}){0,64}$")]  # empty in a remote frame


class Report(Message):
    id: ReportId  # unique in one terminal for ever; a second report with the same id is dropped
    event: ReportedEvent
    frames: Annotated[list[ReportedFrame], Field(max_length=MAX_REPORT_FRAMES)] = []  # those that alerted
    run: ReportId | None = None  # the same for one log or one spell on a bus, whose frames share a clock
    raised_at: Seconds | None = None  # by the terminal's clock
    loaded: Rank | None = None


class ReportBatch(Message):
    reports: Annotated[list[Report], Field(min_length=1, max_length=MAX_BATCH_REPORTS)]


class Receipt(Message):
    """The whole batch is on the server's disk. With any other reply, send it again (but for 413 and 422)."""

    stored: int
    duplicates: int


# What an operator sends and gets.

Item = TypeVar("Item")


class Page(Message, Generic[Item]):
    items: list[Item]
    next: int | None  # the `cursor` of the next page, if there is one


class Paging(Message):
    cursor: Number | None = None
    limit: Annotated[int, Field(ge=1, le=MAX_PAGE)] = DEFAULT_PAGE
    newest_first: bool = False


class VariantQuery(Paging):
    variant: VariantName | None = None


class NewOperator(Message):
    name: Name


class NewTerminal(Message):
    name: Name
    variant: VariantName


class Credential(Message):
    """The only time that a token is shown."""

    name: str
    token: str = Field(repr=False)


class Operator(Message):
    name: str
    enrolled_at: int
    revoked: bool


class Terminal(Message):
    name: str
    variant: str
    enrolled_at: int
    revoked: bool
    seen_at: int | None  # its last check-in
    status: CheckIn | None  # what it said then
    reports: int  # how many the server holds
    release: int | None  # the number of the release that it says it has loaded, whose `signatures` are its list
    newest: Rank | None  # of the release that it is offered


class VariantKeys(Message):
    """The root public keys, in the order of the spec. Releases that do not verify under them are withdrawn."""

    keys: Annotated[list[PublicKey], Field(min_length=1, max_length=MAX_ROOTS)]


class Variant(Message):
    name: str
    keys: list[str]  # none until they are set, and no release is accepted before that
    newest: Rank | None  # the next release, of any layout, must rank higher


class StoredReport(Report):
    number: int
    terminal: str
    variant: str
    received_at: int


class ReportQuery(VariantQuery):
    terminal: Name | None = None
    kind: Literal["alarm", "status"] | None = None
    since: Seconds | None = None  # received at or after
    candidate: Number | None = None  # only the evidence for it


class AlarmQuery(Message):
    variant: VariantName | None = None
    bucket_seconds: Annotated[int, Field(ge=60, le=31 * 86400, multiple_of=60)] = 3600
    buckets: Annotated[int, Field(ge=1, le=MAX_BUCKETS)] = 48


class AlarmCounts(Message):
    """Alarms by the time when they were received. The last bucket holds the present."""

    start_at: int
    bucket_seconds: int
    counts: list[int]
    classes: dict[str, list[int]] = {}  # the part of `counts` that each of the commonest classes makes up


class NewCandidate(Message):
    """Posting the same `text` for a variant again adds evidence to that candidate, and leaves its state."""

    variant: VariantName
    name: Label
    label: Label  # the class
    text: SignatureText  # a whole `.cansig` file, which the server does not parse
    patterns: Annotated[int, Field(ge=1, le=MAX_CAPACITY)]
    reports: Annotated[list[Number], Field(max_length=MAX_CANDIDATE_REPORTS)] = []
    note: Sentence = ""  # such as what it was checked against


class Candidate(Message):
    number: int
    variant: str
    name: str
    label: str
    text: str
    patterns: int
    note: str
    state: State
    priority: int
    proposed_at: int
    reports: int  # how many are behind it; `LIST_REPORTS` with `candidate` gives them
    terminals: int  # how many terminals those came from, but for revoked ones


class CandidateQuery(VariantQuery):
    state: State | None = None


class Decision(Message):
    """`live` or `shadow` approves, from any state. Only a candidate is `rejected`; only an approved one `retired`."""

    state: Literal["live", "shadow", "rejected", "retired"]
    reason: Sentence = ""
    priority: Annotated[int, Field(ge=-1000, le=1000)] | None = None  # unchanged if left out; at first 0


class SelectionRequest(Message):
    capacity: Capacity  # the patterns that are free, after the artifact's own
    among: Annotated[list[Number], Field(max_length=MAX_APPROVED)]  # the candidates that the build can use


class Selection(Message):
    """Live before shadow, then higher priority, then the older. One that does not fit is passed over."""

    chosen: list[Number]
    left_out: list[Number]


class ReleasedSignature(Message):
    name: Label
    label: Label
    shadow: bool = False


class Release(Message):
    number: int
    variant: str
    layout: str
    rank: Rank
    size: int
    sha256: str
    signatures: list[ReleasedSignature]  # from the pack's notes
    released_at: int
    released_by: str
    withdrawn: bool  # it does not verify under the variant's present keys


class LayoutInUse(Message):
    """A layout that has a release, or that a terminal says it has."""

    layout: str
    terminals: int
    capacity: int | None  # the least that those terminals state
    release: Release | None  # the newest; `GET_PACK` gives its bytes
    awaits_signing: bool  # the approved list has changed since then


class LayoutsInUse(Message):
    items: list[LayoutInUse]  # at most `MAX_PAGE`: those with a release first, then those with most terminals


class HistoryEntry(Message):
    number: int
    done_at: int
    operator: str
    action: str
    subject: str
    detail: str


class HistoryQuery(Paging):
    candidate: Number | None = None


@dataclass(frozen=True)
class Route:
    """`request` goes in the query string of a GET, and otherwise in the body. `bytes` is a pack."""

    method: str
    path: str  # after `PREFIX`
    role: Role
    request: type | None
    reply: type


CHECK_IN = Route("POST", "/terminal/check-in", "terminal", CheckIn, Welcome)
UPLOAD_REPORTS = Route("POST", "/terminal/reports", "terminal", ReportBatch, Receipt)
FETCH_RELEASE = Route("GET", "/terminal/release", "terminal", None, bytes)  # the one offered at check-in, or 404

WHO_AM_I = Route("GET", "/me", "operator", None, Operator)
LIST_OPERATORS = Route("GET", "/operators", "operator", Paging, Page[Operator])
ENROL_OPERATOR = Route("POST", "/operators", "operator", NewOperator, Credential)
REPLACE_OPERATOR_TOKEN = Route("POST", "/operators/{name}/token", "operator", None, Credential)
REVOKE_OPERATOR = Route("DELETE", "/operators/{name}/token", "operator", None, Operator)

LIST_TERMINALS = Route("GET", "/terminals", "operator", VariantQuery, Page[Terminal])
GET_TERMINAL = Route("GET", "/terminals/{name}", "operator", None, Terminal)
ENROL_TERMINAL = Route("POST", "/terminals", "operator", NewTerminal, Credential)
REPLACE_TERMINAL_TOKEN = Route("POST", "/terminals/{name}/token", "operator", None, Credential)
REVOKE_TERMINAL = Route("DELETE", "/terminals/{name}/token", "operator", None, Terminal)

LIST_VARIANTS = Route("GET", "/variants", "operator", Paging, Page[Variant])
GET_VARIANT = Route("GET", "/variants/{variant}", "operator", None, Variant)
SET_KEYS = Route("PUT", "/variants/{variant}/keys", "operator", VariantKeys, Variant)
LIST_LAYOUTS = Route("GET", "/variants/{variant}/layouts", "operator", None, LayoutsInUse)
SELECT = Route("POST", "/variants/{variant}/selection", "operator", SelectionRequest, Selection)

LIST_REPORTS = Route("GET", "/reports", "operator", ReportQuery, Page[StoredReport])
COUNT_ALARMS = Route("GET", "/alarms", "operator", AlarmQuery, AlarmCounts)

LIST_CANDIDATES = Route("GET", "/candidates", "operator", CandidateQuery, Page[Candidate])
GET_CANDIDATE = Route("GET", "/candidates/{number}", "operator", None, Candidate)
PROPOSE = Route("POST", "/candidates", "operator", NewCandidate, Candidate)
DECIDE = Route("POST", "/candidates/{number}/decision", "operator", Decision, Candidate)

LIST_RELEASES = Route("GET", "/releases", "operator", VariantQuery, Page[Release])
GET_RELEASE = Route("GET", "/releases/{number}", "operator", None, Release)
GET_PACK = Route("GET", "/releases/{number}/pack", "operator", None, bytes)
PUBLISH = Route("POST", "/variants/{variant}/releases", "operator", bytes, Release)  # a repeat changes nothing

LIST_HISTORY = Route("GET", "/history", "operator", HistoryQuery, Page[HistoryEntry])
