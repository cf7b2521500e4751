"""Uploading a pack, and finding the last one. The operator keeps a copy of each, so the server cannot hide one."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_data_path

from canc.packing.following import check_follows
from canc.packing.recipient import Recipient
from canc_fleet.client import FleetError
from canc_fleet.messages import Release
from canc_fleet.operator import Fleet, checked_name
from canc_runtime.errors import CancError
from canc_runtime.files import StrPath, replacing
from canc_runtime.packs import Pack, PackError, read_pack_file, verifies


class Verified(NamedTuple):
    pack: Pack
    data: bytes


class Earlier(NamedTuple):
    last: Verified | None  # the highest of the artifact's layout
    highest: Verified | None  # of any layout
    doubts: list[str]


class Archive:
    """The packs of one variant that this operator has signed or seen."""

    def __init__(self, recipient: Recipient, folder: StrPath | None) -> None:
        self._recipient = recipient
        self._folder = Path(folder or user_data_path("canc") / "releases") / checked_name(recipient.updates["variant"])

    def add(self, data: bytes) -> Path:
        name = f"{self._recipient.read(data).rank}-{hashlib.sha256(data).hexdigest()[:16]}.pack"
        with replacing(self._folder / name) as file:
            file.write(data)
        return self._folder / name

    def verified(self) -> list[Verified]:
        found = []
        for data in map(read_pack_file, sorted(self._folder.glob("*.pack"))):
            with suppress(PackError):  # of firmware with other keys
                found.append(Verified(self._recipient.read(data), data))
        return found


def earlier_releases(fleet: Fleet, recipient: Recipient, archive: Archive) -> Earlier:
    """Only packs that verify count, so no rank or limit is taken on the server's word."""
    layout, doubts, served = recipient.updates["layout"], [], []
    listed = [release for release in fleet.releases(recipient.updates["variant"]) if not release.withdrawn]
    own = [release for release in listed if release.layout == layout]
    for number in dict.fromkeys(release.number for release in own[:1] + listed[:1]):
        data = fleet.pack(number)
        try:
            archive.add(data)
            served.append(data)
        except PackError:
            doubts.append(f"the server's release number {number} does not verify for this artifact, and is ignored")
    known = archive.verified()
    last = _highest(each for each in known if each.pack.layout == layout)
    if last and last.data not in served:
        doubts.append(f"the server does not offer {last.pack.rank}: its upload failed, or it is lost or hidden")
    return Earlier(last, _highest(known), doubts)


def check_next(fleet: Fleet, artifact: StrPath, data: bytes, *, archive: StrPath | None = None) -> None:
    """For a pack that was made with no `review`, or long ago: refuse it if it drops the last release's limits."""
    recipient = Recipient(artifact)
    pack, kept = recipient.read(data), Archive(recipient, archive)
    last = earlier_releases(fleet, recipient, kept).last
    if last and last.pack.rank < pack.rank:
        check_follows(last.pack, pack, kept.add(last.data))


def publish(
    fleet: Fleet, artifact: StrPath, data: bytes, *, archive: StrPath | None = None, replace_keys: bool = False
) -> Release:
    """Verify a signed pack, keep a copy, and upload it. The server gets the artifact's public keys."""
    recipient = Recipient(artifact)
    variant, keys = recipient.updates["variant"], recipient.updates["keys"]
    kept = Archive(recipient, archive).add(data)
    again = f"`canc fleet publish {artifact} {kept}`"
    try:
        held = fleet.keys(variant)
        if held != keys and (replace_keys or held == keys[: len(held)]):
            fleet.set_keys(variant, keys)
        elif not verifies(data, held):
            raise CancError(
                f"the server has other keys for {variant}; {again} with --replace-keys withdraws their releases"
            )
        return fleet.publish(variant, data)
    except FleetError as error:
        if error.status in (HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY):  # sending it again cannot help
            raise
        raise type(error)(f"{error}; the pack is kept, and {again} sends it again", error.status) from None


def _highest(packs: Iterable[Verified]) -> Verified | None:
    return max(packs, key=lambda each: each.pack.rank, default=None)
