"""Near-duplicate texts, in time linear in the corpus: sketch, shortlist, then compare exactly."""

from collections.abc import Iterator, Sequence

import numpy as np

LENGTH = 5
SKETCH_BITS = 9
HASH_BITS = 40
BATCH_CHARACTERS = 2**21
MIXER = np.uint64(0x9E3779B97F4A7C15)


def shingles(texts: Sequence[str]) -> np.ndarray:
    """Sorted keys, one for each distinct run of 5 characters in each text, whatever its case and
    spacing: the text's position above `HASH_BITS` bits of the run's hash."""
    plain = [" ".join(text.casefold().split()).ljust(LENGTH) for text in texts]
    characters = np.frombuffer("".join(plain).encode("utf-32-le", "surrogatepass"), "<u4")
    owner = np.repeat(np.arange(len(plain), dtype=np.uint64), [len(text) for text in plain])
    starts = len(characters) - LENGTH + 1
    hashes = np.zeros(starts, np.uint64)
    for offset in range(LENGTH):
        hashes += characters[offset : offset + starts]
        hashes *= MIXER
    keys = owner[:starts] << HASH_BITS | hashes >> (64 - HASH_BITS)
    keys = np.sort(keys[owner[:starts] == owner[LENGTH - 1 :]])
    return keys[np.append(True, keys[1:] != keys[:-1])]


def jaccard(first: str, second: str) -> float:
    """The share of the two texts' runs that both have."""
    both = shingles([first, second]) & (2**HASH_BITS - 1)
    either = len(np.unique(both))
    return (len(both) - either) / either


def nearest_texts(
    texts: np.ndarray, asked: np.ndarray, allowed: np.ndarray, scope: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each position `asked[i]`, the nearest of the texts that the mask `allowed[scope[i]]`
    admits, and their Jaccard similarity. The nearest is found on sketches, so a distant one may
    be missed; the similarity is exact, and so never too high."""
    questions = np.concatenate([sketch for _, sketch in _sketches(texts[asked])])
    best, nearest = np.full(len(asked), -np.inf), np.zeros(len(asked), int)
    for batch, sketch in _sketches(texts):
        cosines = np.where(allowed[:, batch][scope], questions @ sketch.T, -np.inf)
        top = cosines.argmax(axis=1)
        better = (found := cosines[np.arange(len(asked)), top]) > best
        best[better], nearest[better] = found[better], batch[top[better]]
    similarity = [jaccard(*pair) for pair in zip(texts[asked], texts[nearest], strict=True)]
    return nearest, np.array(similarity)


def _sketches(texts: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """(positions, unit rows) whose products estimate the cosines between sets of runs."""
    width = 2**SKETCH_BITS
    run = np.cumsum([len(text) + width for text in texts]) // BATCH_CHARACTERS
    for batch in np.split(np.arange(len(texts)), np.flatnonzero(np.diff(run)) + 1):
        keys = shingles(texts[batch].tolist()).astype(np.int64)
        cells = (keys >> HASH_BITS) * width + (keys >> (HASH_BITS - SKETCH_BITS)) % width
        signs = 1.0 - 2 * (keys >> (HASH_BITS - SKETCH_BITS - 1) & 1)
        sketch = np.bincount(cells, signs, len(batch) * width).reshape(-1, width)
        yield batch, (sketch / np.linalg.norm(sketch, axis=1, keepdims=True).clip(1)).astype("f4")
