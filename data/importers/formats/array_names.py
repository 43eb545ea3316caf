"""What the name of a saved array says: which state it holds, at which layer, of which batch."""

import re

STATE = re.compile(r"context|answer(_(?!text$)\w+)?|prefix_end|bare_query")
# A block's output, as transformers, nnsight and TransformerLens name it, or a plain number.
BLOCK = re.compile(
    r"(?:[a-z_]+\.)*(?:layers|h|blocks)\.(\d+)(?:\.output|\.hook_resid_post|\.hook_out)?"
    r"|(?:l|layer[_-]?|block[_-]?)?(\d+)"
)
BLOCK_INPUT = re.compile(r"blocks\.(\d+)\.hook_resid_pre")
LAYER_SUFFIX = re.compile(r"(.+?)[_.-](?:l|layer[_-]?)(\d+)((?:[_.-].*)?)", re.IGNORECASE)
BATCH_WORDS = "batch|shard|chunk|part|rank|step"
BATCH_SUFFIX = re.compile(
    rf"([_.-]?({BATCH_WORDS})[_-]?\d+|[_.-]?\d+|[_-]?of[_-]?\d+)+$", re.IGNORECASE
)


def block_of(name: str) -> int | None:
    """The block, counted from 0, whose output has this name. None for any other place."""
    if found := BLOCK.fullmatch(name.lower()):
        return int(found[1] or found[2])
    found = BLOCK_INPUT.fullmatch(name)
    return int(found[1]) - 1 if found and int(found[1]) else None


def without_layer(name: str) -> tuple[str, int | None]:
    """`context_L14` is ("context", 14), and `blocks.14.hook_resid_post` is ("", 14)."""
    if (block := block_of(name)) is not None:
        return "", block
    found = LAYER_SUFFIX.fullmatch(name)
    return (found[1] + found[3], int(found[2])) if found else (name, None)


def file_parts(stem: str) -> tuple[str, int | None, tuple[int, ...]]:
    """A file's name, layer and batch numbers: `context_L14_batch3` is ("context", 14, (3,))."""
    name, layer = (stem, None) if stem.isdecimal() else without_layer(stem)
    if not (found := BATCH_SUFFIX.search(name)):
        return name, layer, ()
    numbers = re.findall(r"\d+", re.sub(r"of[_-]?\d+", "", found[0]))
    return name[: found.start()], layer, tuple(map(int, numbers))


def stated_total(stem: str) -> int:
    """How many files `context-00001-of-00004` says that there are; else 0."""
    return (
        int(found[1]) if (found := re.search(r"\d[_-]?of[_-]?(\d+)$", stem, re.IGNORECASE)) else 0
    )
