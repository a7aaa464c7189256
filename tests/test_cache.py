"""A cache that is read-only, full or damaged is named as the cause."""

import errno
import os
import shutil
from pathlib import Path

import pytest

import samebits
from samebits.support.cache import cache_dir


@pytest.fixture
def cache(tmp_path, monkeypatch, gather_variant):
    """An empty one, and a way to give it the op's build."""
    entry, path = gather_variant.path.parents[1], tmp_path / "cache"
    copy = path / entry.relative_to(cache_dir())
    monkeypatch.setenv("SAMEBITS_CACHE", str(path))
    return lambda: shutil.copytree(entry, copy)


def forbid_writing(monkeypatch, code):
    """Permissions would not stop root."""
    mkdir = os.mkdir

    def guarded(path, *arguments, **options):
        if Path(path).is_relative_to(cache_dir()) and not Path(path).exists():
            raise OSError(code, os.strerror(code), str(path))
        mkdir(path, *arguments, **options)

    monkeypatch.setattr(os, "mkdir", guarded)


@pytest.mark.parametrize("code", [errno.EROFS, errno.EACCES, errno.ENOSPC, errno.EDQUOT])
def test_a_cold_cache_that_cannot_be_written_is_named(cache, monkeypatch, code):
    forbid_writing(monkeypatch, code)
    with pytest.raises(samebits.SamebitsError, match=f"{os.strerror(code)}.*\nSet SAMEBITS_CACHE"):
        samebits.get_kernel("adaln-row-gather")


def test_a_disk_that_fills_under_the_compiler_is_no_compiler_error(cache, tmp_path, monkeypatch):
    compiler = tmp_path / "cxx"
    compiler.write_text('#!/bin/sh\n[ "$1" = --version ] || exec >/dev/full\nexec /bin/echo cxx\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    with pytest.raises(samebits.SamebitsError, match=r"cannot be used: .*No space left"):
        samebits.get_kernel("adaln-row-gather")


def test_a_read_only_cache_with_a_build_loads_and_checks(unchecked, cache, monkeypatch, capsys):
    cache()
    forbid_writing(monkeypatch, errno.EROFS)
    assert samebits.get_kernel("adaln-row-gather", registry=unchecked.root).row_gather
    assert "passed, but it will run again next time" in capsys.readouterr().err


def test_a_damaged_build_is_blamed_before_the_missing_compiler(cache, monkeypatch):
    (library,) = cache().rglob("*.so")
    library.write_bytes(library.read_bytes()[:1000])
    monkeypatch.setenv("CXX", "/nonexistent")
    with pytest.raises(samebits.SamebitsError, match=f"^the cached build .* damaged: {library}"):
        samebits.get_kernel("adaln-row-gather")


def test_a_damaged_build_is_blamed_before_the_read_only_cache(cache, monkeypatch):
    (library,) = cache().rglob("*.so")
    library.write_bytes(b"")
    forbid_writing(monkeypatch, errno.EROFS)
    with pytest.raises(samebits.SamebitsError, match=f"^the cached build .* damaged: {library}"):
        samebits.get_kernel("adaln-row-gather")
