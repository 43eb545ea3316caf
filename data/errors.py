"""Refusals: errors whose message is meant for the user, and names a cause and a remedy."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Refusal(ValueError):
    """Something that the user asked for cannot be done. Shown without a traceback."""


class StoreError(Refusal):
    """A store or an input file is missing, malformed or damaged."""


@contextmanager
def decoding(what: str) -> Iterator[None]:
    """Turn whatever a codec raises on damaged bytes into a refusal that names the place."""
    try:
        yield
    except (StoreError, MemoryError):
        raise
    except Exception as error:
        if getattr(error, "errno", None) in NO_ROOM:  # while unpacking it
            raise
        raise StoreError(f"{what} cannot be read ({error}). Restore it from a copy.") from error


@contextmanager
def writing(what: str) -> Iterator[None]:
    """Explain a full disk. It stays an OSError, as a read may go on without what is refused."""
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise OSError(
            f"There is no room to write {what} ({error.strerror}), and nothing was lost. Free some "
            "space, as `eps clean` does, and try again."
        ) from error
