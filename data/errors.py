"""Refusals: errors whose message is meant for the user, and names a cause and a remedy."""

from collections.abc import Iterator
from contextlib import contextmanager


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
        raise StoreError(f"{what} cannot be read ({error}). Restore it from a copy.") from error
