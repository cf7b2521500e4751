"""Variants, their public keys and their signed packs. Terminals verify each pack again, under their own keys."""

from __future__ import annotations

import hashlib
from http import HTTPStatus
from typing import Any

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import bindparam, func, select

from canc_fleet import messages
from canc_fleet.server.calls import AnyRow, Call, Query, Refusal
from canc_fleet.server.tables import releases, terminals, variants
from canc_runtime.packs import Pack, PackError, Rank, SectionType, fingerprint, read_pack, verifies

Ranks = dict[tuple[str, str], dict[messages.Rank, int]]  # the releases' numbers, by variant and layout

_SIGNATURES = TypeAdapter(list[messages.ReleasedSignature])
_RANK = (releases.c.root, releases.c.epoch, releases.c.counter)
_WITHOUT_PACK = select(*(column for column in releases.c if column is not releases.c.pack))


def _newest(query: Query) -> Query:
    return query.where(~releases.c.withdrawn).order_by(*(part.desc() for part in _RANK)).limit(1)


def _offered(query: Query) -> Query:
    """The variant is the operator's word, so a terminal that lies about its layout still gets only its own."""
    fits = (terminals.c.variant == releases.c.variant) & (terminals.c.layout == releases.c.layout)
    return _newest(query.join(terminals, fits).where(terminals.c.number == bindparam("caller")))


_OFFER, _OFFERED_PACK = _offered(select(*_RANK, releases.c.size)), _offered(select(releases.c.pack))


def offer(call: Call) -> messages.Offer | None:
    row = call.connection.execute(_OFFER, {"caller": call.caller.number}).first()
    return messages.Offer(rank=_rank(row), size=row.size) if row else None


def fetch_release(call: Call) -> bytes:
    pack = call.connection.scalar(_OFFERED_PACK, {"caller": call.caller.number})
    if pack is None:
        raise Refusal(HTTPStatus.NOT_FOUND, "there is no release for this variant and the layout last checked in")
    return pack


def _rank(row: AnyRow) -> Rank:
    return Rank(row.root, row.epoch, row.counter)


def ranks(call: Call) -> Ranks:
    found: Ranks = {}
    query = select(releases.c.number, releases.c.variant, releases.c.layout, *_RANK).where(~releases.c.withdrawn)
    for row in call.connection.execute(query):
        found.setdefault((row.variant, row.layout), {})[_rank(row)] = row.number
    return found


def ensure_variant(call: Call, variant: str) -> None:
    if call.connection.scalar(select(variants.c.number).where(variants.c.name == variant)) is None:
        call.connection.execute(variants.insert(), {"name": variant, "root_keys": "", "revision": 0})


def variant_row(call: Call, variant: str) -> AnyRow:
    return call.one(select(variants).where(variants.c.name == variant), f"variant `{variant}`; enrol a terminal of it")


def _variant(call: Call, row: AnyRow) -> messages.Variant:
    newest = call.connection.execute(_newest(select(*_RANK).where(releases.c.variant == row.name))).first()
    return messages.Variant(name=row.name, keys=row.root_keys.split(), newest=_rank(newest) if newest else None)


def get_variant(call: Call, variant: str) -> messages.Variant:
    return _variant(call, variant_row(call, variant))


def list_variants(call: Call, paging: messages.Paging) -> dict[str, Any]:
    return call.page(select(variants), paging, lambda row: _variant(call, row))


def set_keys(call: Call, new: messages.VariantKeys, variant: str) -> messages.Variant:
    """Putting the right keys back undoes the wrong ones, and whatever was published under them."""
    ensure_variant(call, variant)
    if get_variant(call, variant).keys != new.keys:
        call.connection.execute(
            variants.update().where(variants.c.name == variant).values(root_keys=" ".join(new.keys))
        )
        for number in call.connection.scalars(select(releases.c.number).where(releases.c.variant == variant)).all():
            withdrawn = not verifies(get_pack(call, number), new.keys)
            call.connection.execute(releases.update().where(releases.c.number == number).values(withdrawn=withdrawn))
        call.record("set keys", f"variant {variant}", " ".join(fingerprint(bytes.fromhex(key)) for key in new.keys))
    return get_variant(call, variant)


def _checked(data: bytes, variant: messages.Variant) -> tuple[Pack, list[messages.ReleasedSignature]]:
    if not variant.keys:
        raise Refusal(HTTPStatus.CONFLICT, f"the variant `{variant.name}` has no public keys yet; set them first")
    try:
        pack = read_pack(data, variant.keys)
        if pack.variant != variant.name:
            raise PackError(f"the pack is for the variant `{pack.variant}`, not `{variant.name}`")
        if not any(section.type == SectionType.SIGNATURES for section in pack.sections):
            raise PackError("the pack has no table of signatures")
        named = [{"name": each.name, "label": each.attack_class, "shadow": each.shadow} for each in pack.notes]
        return pack, _SIGNATURES.validate_python(named)
    except PackError as error:
        raise Refusal(HTTPStatus.UNPROCESSABLE_ENTITY, str(error)) from None
    except ValidationError:
        raise Refusal(HTTPStatus.UNPROCESSABLE_ENTITY, "a name in the pack's notes is too long, or not text") from None


def publish(call: Call, data: bytes, variant: str) -> messages.Release:
    row = variant_row(call, variant)
    known = _variant(call, row)
    pack, signatures = _checked(data, known)
    sha256 = hashlib.sha256(data).hexdigest()
    if repeat := call.connection.execute(_WITHOUT_PACK.where(releases.c.sha256 == sha256)).first():
        return _release(repeat)
    if known.newest and pack.rank <= known.newest:
        reason = f"the pack has rank {pack.rank}, and must rank above {Rank(*known.newest)}; raise its counter"
        raise Refusal(HTTPStatus.CONFLICT, reason)
    insertion = releases.insert().values(
        **pack.rank._asdict(),
        variant=variant,
        layout=pack.layout,
        sha256=sha256,
        released_by=call.caller.name,
        released_at=call.now,
        revision=row.revision,
        size=len(data),
        withdrawn=False,
        signatures=_SIGNATURES.dump_json(signatures).decode(),
        pack=data,
    )
    number = call.connection.execute(insertion.returning(releases.c.number)).scalar_one()
    call.record("publish", f"release {number}", f"{variant}, rank {pack.rank}, SHA-256 {sha256}")
    return get_release(call, number)


def _release(row: AnyRow) -> messages.Release:
    parsed = {"rank": _rank(row), "signatures": _SIGNATURES.validate_json(row.signatures)}
    return messages.Release.model_validate(row._asdict() | parsed)


def get_release(call: Call, number: int) -> messages.Release:
    return _release(call.one(_WITHOUT_PACK.where(releases.c.number == number), f"release {number}"))


def get_pack(call: Call, number: int) -> bytes:
    return call.one(select(releases.c.pack).where(releases.c.number == number), f"release {number}").pack


def list_releases(call: Call, query: messages.VariantQuery) -> dict[str, Any]:
    return call.page(_WITHOUT_PACK, query, _release, lambda row: len(row.signatures.encode()), variant=query.variant)


def list_layouts(call: Call, variant: str) -> messages.LayoutsInUse:
    revision = variant_row(call, variant).revision
    claims = (
        select(terminals.c.layout, func.count(), func.min(terminals.c.capacity))
        .where(terminals.c.variant == variant, terminals.c.layout.is_not(None), terminals.c.token_hash.is_not(None))
        .group_by(terminals.c.layout)
    )
    claimed = {layout: (count, capacity) for layout, count, capacity in call.connection.execute(claims)}
    newest = {layout: numbers[max(numbers)] for (name, layout), numbers in ranks(call).items() if name == variant}

    def in_use(layout: str) -> messages.LayoutInUse:
        count, capacity = claimed.get(layout, (0, None))
        row = (
            call.one(_WITHOUT_PACK.where(releases.c.number == newest[layout]), "release") if layout in newest else None
        )
        return messages.LayoutInUse(
            layout=layout,
            terminals=count,
            capacity=capacity,
            release=_release(row) if row else None,
            awaits_signing=revision > (row.revision if row else 0),
        )

    layouts = sorted({*claimed, *newest}, key=lambda each: (each not in newest, -claimed.get(each, (0,))[0], each))
    return messages.LayoutsInUse(items=[in_use(layout) for layout in layouts[: messages.MAX_PAGE]])
