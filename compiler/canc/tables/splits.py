"""Splitting tables, before anything is fitted."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from canc.language.blocks import RandomSplit
from canc.language.spec import Spec
from canc.progress import Progress
from canc.tables.labelled import Labelled, noun
from canc.tables.loading import Tables
from canc_runtime.errors import CancError, Note
from canc_runtime.table_inputs import TableLayout

Parts = list[Labelled]


@dataclass(frozen=True)
class TableSplits:
    layout: TableLayout
    train: Parts
    validation: Parts
    test: Parts


def load_table_splits(spec: Spec, progress: Progress, with_test: bool = False) -> TableSplits:
    """The tables under `test` are read only if asked for."""
    tables, data = Tables(spec, progress), spec.data
    random = np.random.default_rng(spec.build.seed)
    train, validation = tables.split("train"), tables.split("validate")
    test = tables.split("test") if with_test else []
    for split, parts in (("validate", validation), ("test", test)):
        _require_unseen(parts, split, train + validation * (split == "test"), noun(tables.layout))
    if isinstance(data.split, RandomSplit):
        train, test = _deal(train, data.split.test, random)
        train, validation = _deal(train, data.holdout, random)
    else:
        if data.split:
            train, test = _hold_out(train, data.split.test, bool(data.group), None)
        if train and not validation:
            train, validation = _hold_out(train, data.holdout, bool(data.group), random)
    if not (train and validation and (test or not data.split)):
        raise CancError(f"the tables have too few {noun(tables.layout)}s to set some aside; add more")
    for split, parts in (("validation", validation), ("test", test)):
        if parts and (absent := sorted(_classes(train) - _classes(parts))):
            message = f"the {split} data has no {', '.join(absent[:12])}, so its figures say nothing of finding those"
            warnings.warn(message, Note, stacklevel=2)
    return TableSplits(tables.layout, train, validation, test)


def _classes(parts: Parts) -> set[str]:
    return {name for part in parts if part.labels.dtype == pl.String for name in part.labels.unique()}


def _deal(parts: Parts, share: float, random: np.random.Generator) -> tuple[Parts, Parts]:
    """The rest, and a share of each class chosen at random."""
    return _divide(parts, _by_part(_last_share(_strata(*parts), share, random), parts))


def _hold_out(parts: Parts, share: float, grouped: bool, random: np.random.Generator | None) -> tuple[Parts, Parts]:
    """Whole groups, at random or else the last. Without groups to spare, the last of each label in each table."""
    if grouped:
        held = (
            _held_groups(parts, share, random) if random else [_held_groups([part], share, None)[0] for part in parts]
        )
        if any(own.any() for own in held):
            return _divide(parts, held)
    held = [_last_share(_strata(part), share, None) for part in parts]
    if any(own.any() for own in held):
        return _divide(parts, held, [~_shares_rows(part, own) for part, own in zip(parts, held, strict=True)])
    return _divide(parts, _held_groups(parts, share, random))  # each table gives a single window


def _held_groups(parts: Parts, share: float, random: np.random.Generator | None) -> list[NDArray[np.bool_]]:
    keys = np.concatenate([part.groups + (number << 32) for number, part in enumerate(parts)])
    _, groups = np.unique(keys, return_inverse=True)
    # A group counts as its rarest label, so that label keeps a group in training.
    strata = _strata(*parts)
    rarity = np.bincount(strata)[strata] * (strata.max() + 1) + strata
    rarest = np.full(groups.max() + 1, rarity.max())
    np.minimum.at(rarest, groups, rarity)
    return _by_part(_last_share(rarest, share, random)[groups], parts)


def _by_part(marks: NDArray[np.bool_], parts: Parts) -> list[NDArray[np.bool_]]:
    return np.split(marks, np.cumsum([len(part) for part in parts])[:-1])


def _strata(*parts: Labelled) -> NDArray[np.intp]:
    return pl.concat([part.strata for part in parts]).rank("dense").to_numpy().astype(np.intp)


def _last_share(strata: NDArray[Any], share: float, random: np.random.Generator | None) -> NDArray[np.bool_]:
    """Of each stratum that has two members, at least one is marked and at least one is not."""
    held = np.zeros(len(strata), bool)
    for stratum in np.unique(strata):
        own = np.flatnonzero(strata == stratum)
        count = min(max(round(share * len(own)), 1), len(own) - 1)
        held[(random.permutation(own) if random else own)[len(own) - count :]] = True
    return held


def _shares_rows(part: Labelled, held: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Which windows are held, or overlap one that is."""
    starts, ends = part.inputs.starts, part.inputs.ends
    return np.searchsorted(starts[held], ends, "right") > np.searchsorted(ends[held], starts)


def _divide(
    parts: Parts, held: list[NDArray[np.bool_]], rest: list[NDArray[np.bool_]] | None = None
) -> tuple[Parts, Parts]:
    def chosen(masks: list[NDArray[np.bool_]]) -> Parts:
        return [part[mask] for part, mask in zip(parts, masks, strict=True) if mask.any()]

    return chosen(rest or [~mask for mask in held]), chosen(held)


def _require_unseen(parts: Parts, split: str, learned: Parts, noun: str) -> None:
    """Finds a training table under another name or format."""
    if not parts:
        return
    known = np.concatenate([part.fingerprints() for part in learned])
    for part in parts:
        hashes = part.fingerprints()
        shared = np.isin(hashes, known).mean()
        # Where features take few values, equal rows are no sign of a copy.
        if shared == 1 and 2 * len(np.unique(hashes)) > len(hashes):
            raise CancError(f"the model learns from every {noun} of {part.name} in `{split}`; keep it in one split")
        if shared > 0.5:
            message = f"the model learns from {shared:.0%} of the {noun}s of {part.name} in `{split}`"
            warnings.warn(f"{message}, so its figures flatter", Note, stacklevel=2)
