"""The `updates` block, which makes a detector load signed packs."""

from __future__ import annotations

import re
from typing import Annotated

from pydantic import AfterValidator, Field, PlainValidator, ValidationInfo

from canc.language.arguments import Arguments, Mistake, OneOrMany
from canc.language.cascade import Line
from canc.language.operator import Pipeline
from canc.operators.sources import PATH, find_file
from canc_runtime.errors import CancError
from canc_runtime.packs import MAX_ROOTS, VARIANT_BYTES, read_public_key


def _variant(name: str) -> str:
    if not re.fullmatch(rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,{VARIANT_BYTES - 1}}}", name):
        hint = f'use up to {VARIANT_BYTES} ASCII letters, digits, dots, dashes or underscores, like "rav4-2017"'
        raise Mistake(f"{name!r} cannot name a variant", hint)
    return str(name)


def _root_key(name: object, info: ValidationInfo) -> bytes:
    try:
        return read_public_key(find_file(name, info))
    except CancError as error:
        cause, _, remedy = str(error).rpartition("; ")
        raise Mistake(cause or remedy, remedy if cause else "`canc keygen` makes a key") from None


def _distinct_roots(keys: list[bytes]) -> list[bytes]:
    if len(keys) > MAX_ROOTS:
        raise Mistake(f"a detector holds at most {MAX_ROOTS} root keys", "let a root endorse the other signing keys")
    for place, key in enumerate(keys):
        if keys.index(key) < place:
            cause = f"keys {keys.index(key) + 1} and {place + 1} are the same key"
            raise Mistake(cause, "give a spare root its own key, or it cannot retire the first")
    return keys


RootKey = Annotated[bytes, PlainValidator(_root_key), PATH]


class Updates(Arguments):
    """Makes the detector load signed packs of signatures."""

    variant: Annotated[str, AfterValidator(_variant)] = Field(description="the vehicles that one pack is meant for")
    keys: Annotated[list[RootKey], OneOrMany, Field(min_length=1), AfterValidator(_distinct_roots)] = Field(
        description="1 to 4 root public keys in PEM; a pack from a later one retires the earlier"
    )
    limits: bool = Field(False, description="whether a pack may also carry the profiles' limits")


def require_updatable(updates: Updates, stages: list[Pipeline], cascade: list[Line]) -> None:
    """`stages` are those that the cascade needs."""
    tables = [stage.name for stage in stages if stage.steps[0].keyword == "signatures"]
    if not tables:
        hint = "add `detector known = signatures()`, and `known: alert if broken` to the cascade if there is one"
        raise Mistake("a pack needs a stage of signatures to go into, and the cascade has none", hint)
    if len(tables) > 1:
        raise Mistake(f"a pack fills one stage of signatures, and there are {', '.join(tables)}", "merge their files")
    if Line(tables[0], "alert") not in cascade:
        hint = f"add `{Line(tables[0], 'alert')}` to the cascade"
        raise Mistake(f"`{tables[0]}` never alerts, so a pack would do nothing", hint)
    if updates.limits and not any(stage.steps[0].keyword == "profile" for stage in stages):
        raise Mistake("`limits` are a profile's, and the cascade has none", "add a `profile()`, or remove `limits`")
