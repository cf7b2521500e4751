"""The study file: an Optuna journal with one study for each set of conditions, and one line for each finished trial."""

from __future__ import annotations

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import BinaryIO

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.storages.journal._file import BaseJournalFileLock

from canc.language.space import Space
from canc.tuning.objective import ERRORS
from canc.tuning.sampling import as_optuna
from canc.tuning.trial import Trial
from canc_runtime.errors import CancError
from canc_runtime.files import make_parent
from canc_runtime.manifest import sha256

FORMAT_VERSION = 1
_JOURNAL_START = b'{"op_code":'


class Study:
    def __init__(self, storage: JournalStorage, conditions: dict[str, str]) -> None:
        self._storage, self._conditions = storage, conditions | {"format": str(FORMAT_VERSION)}
        self._study = optuna.create_study(
            storage=storage,
            study_name=f"canc-{sha256(json.dumps(self._conditions).encode())[:16]}",
            direction="minimize" if conditions["metric"] in ERRORS else "maximize",
            load_if_exists=True,
        )
        if not self._study.user_attrs:
            self._study.set_user_attr("conditions", self._conditions)

    def trials(self) -> list[Trial]:
        return [Trial(**stored.user_attrs["canc"]) for stored in self._study.trials if "canc" in stored.user_attrs]

    def add(self, trial: Trial, space: Space) -> None:
        stored = as_optuna(trial, space, trial.score, trial.constraints)
        stored.set_user_attr("canc", asdict(trial))
        self._study.add_trial(stored)

    def changes(self) -> list[str]:
        """The conditions that differ from those of the last other search in the file."""
        known = (study.user_attrs.get("conditions") for study in self._storage.get_all_studies())
        others = [conditions for conditions in known if conditions and conditions != self._conditions]
        return [name for name, value in self._conditions.items() if others and others[-1].get(name) != value]

    def remember_winner(self, content: bytes) -> None:
        self._study.set_user_attr(f"wrote {sha256(content)}", True)

    def wrote(self, content: bytes) -> bool:
        return any(f"wrote {sha256(content)}" in study.user_attrs for study in self._storage.get_all_studies())


@contextmanager
def open_study(path: Path, conditions: dict[str, str]) -> Iterator[Study]:
    if path.exists() and not path.is_file():
        raise CancError(f"{path} is not a file, so it cannot hold a study")
    make_parent(path)
    verbosity = optuna.logging.get_verbosity()
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CancError(f"another `canc tune` is using {path}; wait for it, or name another study") from None
        _drop_torn_line(file, path)
        try:
            storage = JournalStorage(JournalFileBackend(str(path), _AlreadyLocked()))
        except (ValueError, KeyError, TypeError, AssertionError):
            raise CancError(f"the study {path} is damaged; delete it to start again, or name another") from None
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            yield Study(storage, conditions)
        finally:
            optuna.logging.set_verbosity(verbosity)


def _drop_torn_line(file: BinaryIO, path: Path) -> None:
    """A kill can leave half a line, to which Optuna would join the next."""
    file.seek(0)
    if not _JOURNAL_START.startswith(file.read(len(_JOURNAL_START))):
        raise CancError(f"{path} exists and is not a study, so it is left alone; name another study")
    file.seek(0)
    file.truncate(file.read().rfind(b"\n") + 1)


class _AlreadyLocked(BaseJournalFileLock):
    """Optuna's own lock is a second file, which a kill leaves behind. The kernel releases ours."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass
