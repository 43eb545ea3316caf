"""Writing a file or a folder whole or not at all, whatever kills the writer.

Beside the target lie `.<name>.partial`, the write in progress; `.<name>.old`, a folder that is
being replaced; and `.<name>.lock`, which the system releases when its process dies.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from data.errors import writing

MARK = re.compile(r"\.(.+)\.(partial|old|lock)")


def beside(path: Path, role: str) -> Path:
    return path.with_name(f".{path.name}.{role}")


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A free name beside `path`. What is built there replaces `path` if the block ends well.

    Writers of one path take turns, and each first clears up after one that was killed.
    """
    stage = beside(path, "partial")
    with writing(str(path)):
        path.parent.mkdir(parents=True, exist_ok=True)
        with _locked(path):
            _settle(path)
            try:
                yield stage
                if path.exists():
                    _flush(stage)
                    if stage.is_dir():  # a file never replaces a folder
                        path.rename(beside(path, "old"))
                stage.replace(path)
            finally:
                _settle(path)


def restore(path: Path) -> None:
    """If `path` is absent only because it is being replaced, wait for that, or undo it."""
    if not path.exists() and beside(path, "old").exists():
        with _locked(path):
            _settle(path)


def is_abandoned(path: Path) -> bool:
    """Whether no live process is writing `path`."""
    with suppress(Timeout), FileLock(beside(path, "lock"), timeout=0):
        return True
    return False


def sweep(path: Path) -> bool:
    """Clear up after a killed write of `path`. False, with nothing touched, if it is still live."""
    with suppress(Timeout), _locked(path, timeout=0):
        _settle(path)
        return True
    return False


def discard(path: Path) -> bool:
    """Remove `path` in one step, so that nobody finds half of it. False if it is being written."""
    with suppress(Timeout, FileNotFoundError), _locked(path, timeout=0):
        _settle(path)
        path.rename(beside(path, "partial"))
        _settle(path)
        return True
    return False


def unfinished(folder: Path) -> list[Path]:
    """The paths in `folder` whose writing has begun and has not ended."""
    names = os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208 (there may be thousands)
    return sorted({folder / found[1] for name in names if (found := MARK.fullmatch(name))})


def _settle(path: Path) -> None:
    """Only a `.partial` is ever deleted, so an `.old` is always whole."""
    stage, old = beside(path, "partial"), beside(path, "old")
    _remove(stage)
    if old.exists():
        old.rename(stage if path.exists() else path)
        _remove(stage)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _flush(stage: Path) -> None:
    """The new state must be on the disk before the earlier one is given up."""
    for file in filter(Path.is_file, [stage, *stage.rglob("*")]):
        with file.open("rb") as opened:
            os.fsync(opened.fileno())


@contextmanager
def _locked(path: Path, timeout: float = -1) -> Iterator[None]:
    lock = beside(path, "lock")
    with FileLock(lock, timeout=timeout):
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)  # while it is held; whoever waits then locks a new file
