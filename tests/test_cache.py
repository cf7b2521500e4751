import os

import pytest

from canc_targets import cache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "canc"


def test_a_damaged_entry_is_computed_again(folder):
    assert cache.kept("a", lambda: b"first") == (b"first", False)
    assert cache.kept("a", lambda: b"second") == (b"first", True)
    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert cache.kept("a", lambda: b"third") == (b"third", False)
    assert cache.kept("a", lambda: b"fourth", reuse=False) == (b"fourth", False)


def test_the_least_used_entries_make_room(folder, monkeypatch):
    for name in "ab":
        cache.kept(name, lambda: bytes(1000))
    for entry in folder.iterdir():
        os.utime(entry, (0, 0))
    cache.kept("a", bytes)
    monkeypatch.setattr(cache, "MOST_BYTES", 2500)
    cache._drop_least_used.cache_clear()
    cache.kept("c", lambda: bytes(1000))
    assert [cache.kept(name, bytes)[1] for name in "abc"] == [True, False, True]


def test_a_folder_that_cannot_be_made_is_no_error(folder):
    folder.write_text("in the way")
    assert cache.kept("a", lambda: b"result") == (b"result", False)
