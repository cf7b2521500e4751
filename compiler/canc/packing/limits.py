"""Taking a profile's limits from a newer build, for a pack."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import ValidationError

from canc.packing.periods import is_retimed
from canc.packing.recipient import Recipient
from canc.profile.model import Message, Profile
from canc.profile.section import encode_limits
from canc_runtime.errors import CancError, Note
from canc_runtime.files import StrPath, read_within
from canc_runtime.manifest import read_manifest, rules_file
from canc_runtime.packs import Pack, Section, SectionType
from canc_runtime.text import decode
from canc_runtime.validation import first_fault

Newer = StrPath | Mapping[str, StrPath] | None

_MOST_BYTES = 16 << 20
_MOST_LISTED = 8


def limit_sections(recipient: Recipient, newer: Newer, last: Pack | None) -> list[Section]:
    """A pack is the whole state, so the limits in the last one are carried on, unless newer ones replace them."""
    sources, sections = _sources(recipient, newer), []
    earlier = last.limits if last else {}
    if last and earlier and last.layout != recipient.updates["layout"]:
        _note("the last pack's limits are for another layout, and are left out")
        earlier = {}
    for stage in recipient.updates["limits"]:
        number = recipient.stage_number(stage)
        if stage in sources:
            sections.append(Section(SectionType.LIMITS, number, _encode(recipient, stage, Path(sources[stage]))))
        elif number in earlier:
            _note(f"`{stage}` keeps the last pack's limits; for the built-in ones, give --limits {recipient.folder}")
            sections.append(earlier[number])
    return sections


def _sources(recipient: Recipient, newer: Newer) -> Mapping[str, StrPath]:
    stages = recipient.updates["limits"]
    if not newer:
        return {}
    if not stages:
        raise CancError(f"{recipient.folder} takes no limits; write `limits = true` in `updates`, and build it again")
    if not isinstance(newer, Mapping):
        if len(stages) > 1 and not Path(newer).is_dir():
            raise CancError(f"say whose limits these are, as STAGE={newer}; the stages are {', '.join(stages)}")
        return dict.fromkeys(stages, newer)
    if unknown := newer.keys() - set(stages):
        raise CancError(f"no stage `{min(unknown)}` takes limits; those that do are {', '.join(stages)}")
    return newer


def _encode(recipient: Recipient, stage: str, source: Path) -> bytes:
    built, newer, buses = recipient.profile(stage), _read_profile(source, stage), recipient.manifest["buses"]
    if set(newer.buses) != set(buses):
        raise CancError(f"{source} has the buses {', '.join(newer.buses)}, and the artifact has {', '.join(buses)}")
    by_slot = {message.slot: message for message in newer.messages}
    if len(by_slot) < len(newer.messages):
        raise CancError(f"{source} lists a message twice")
    slots = {message.slot for message in built.messages}
    if added := [message for message in newer.messages if message.slot not in slots]:
        raise CancError(f"{source} has IDs that `{stage}` has no place for: {_listed(added)}; those need new firmware")
    if absent := [message for message in built.messages if message.slot not in by_slot]:
        _note(f"{source} lacks {_listed(absent)}, for which the built-in limits stay")
    pairs = [(old, by_slot.get(old.slot, old)) for old in built.messages]
    guarded = [_guards_hold(old, new) for old, new in pairs]
    if unguarded := [old for old, holds in zip(built.messages, guarded, strict=True) if not holds]:
        _note(f"{source} has another counter, checksum or multiplexer for {_listed(unguarded)}, so those checks go off")
    retimed = [old for old, new in pairs if is_retimed(old.period, new.period)]
    if retimed and (others := recipient.stages_resting_on(stage)):
        _note(
            f"the period of {_listed(retimed)} changes, and {', '.join(others)} learned the old one; "
            "run the pack over a log of the new release before you ship it"
        )
    try:
        return encode_limits([newer.buses[bus] for bus in buses], [new for _, new in pairs], guarded)
    except ValueError as error:
        raise CancError(f"{source} cannot be packed: {error}") from None


def _read_profile(source: Path, stage: str) -> Profile:
    if source.is_dir():
        name = rules_file(stage)
        if name not in read_manifest(source)["files"]:
            raise CancError(f"{source} has no stage `{stage}`; give the profile's own file")
        source /= name
    try:
        profile = Profile.model_validate_json(decode(read_within(source, _MOST_BYTES, "the limit for a profile")))
    except ValidationError as error:
        cause = first_fault(error)
        raise CancError(f"{source} is not a profile ({cause}); give a build, or a file from its profiles/") from None
    if profile.format_version != Profile.model_fields["format_version"].default:
        raise CancError(f"{source} has format version {profile.format_version}; upgrade canc")
    return profile


def _guards_hold(old: Message, new: Message) -> bool:
    """Guards stay in flash, so a pack can only keep a message's or switch them off."""
    for own, theirs in ((old.counter, new.counter), (old.checksum, new.checksum)):
        trust = {"stated", "certain"}
        if own and (not theirs or own.model_dump(exclude=trust) != theirs.model_dump(exclude=trust)):
            return False
    was, now = old.multiplexer, new.multiplexer
    if not was or was.pages is None:
        return True
    return now is not None and now.field == was.field and now.pages is not None and set(now.pages) <= set(was.pages)


def _listed(messages: Sequence[Message]) -> str:
    more = f" and {len(messages) - _MOST_LISTED} more" if len(messages) > _MOST_LISTED else ""
    return ", ".join(f"{message.bus} {message.id}" for message in messages[:_MOST_LISTED]) + more


def _note(text: str) -> None:
    warnings.warn(text, Note, stacklevel=3)
