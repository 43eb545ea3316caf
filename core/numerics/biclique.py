"""The largest complete block of a sparse crossing: rows and columns whose every pair occurs."""

import numpy as np
import scipy.sparse

MOST_CANDIDATES = 2048
MOST_STARTS = 32

Block = tuple[np.ndarray, np.ndarray]


def largest_block(first: np.ndarray, second: np.ndarray) -> Block:
    """The codes of each side of the block with most cells, given the pairs (first, second).

    It has at least two codes a side, or none. The exact problem is NP-hard, so this grows blocks
    greedily from the most promising codes of either side. The pairs' order does not matter.
    """
    met = scipy.sparse.csr_array((np.ones(len(first), np.int32), (first, second)))
    met.data[:] = 1
    for _ in range(2):  # a code with a single partner is in no block
        met.data *= np.repeat(np.diff(met.indptr) > 1, np.diff(met.indptr))
        met.eliminate_zeros()
        met = met.T.tocsr()
    by_rows, by_columns = _search(met), _search(met.T.tocsr())[::-1]
    return max(by_rows, by_columns, key=_cells)


def _cells(block: Block) -> int:
    return len(block[0]) * len(block[1])


def _search(met: scipy.sparse.csr_array) -> Block:
    by_column = met.tocsc()
    candidates = np.argsort(-np.diff(met.indptr), kind="stable")[:MOST_CANDIDATES]
    transposed = by_column.T
    bounds = np.concatenate(
        [
            _bounds(met[batch] @ transposed)
            for batch in np.array_split(candidates, 1 + len(candidates) // 64)
        ]
    )
    best: Block = (np.empty(0, int), np.empty(0, int))
    for at in np.argsort(-bounds, kind="stable")[:MOST_STARTS]:
        if bounds[at] <= _cells(best):
            break
        start = candidates[at]
        columns = met.indices[met.indptr[start] : met.indptr[start + 1]]
        rows, kept = _grown(by_column[:, columns])
        best = max(best, (rows, columns[kept]), key=_cells)
    return best


def _bounds(overlaps: scipy.sparse.csr_array) -> np.ndarray:
    """Per row, the most cells that a block holding it can have: k rows share no more columns
    than its k-th largest overlap."""
    bounds = []
    for shared in np.split(overlaps.data, overlaps.indptr[1:-1]):
        falling = np.sort(shared[shared > 1])[::-1]
        bounds.append((falling * np.arange(1, len(falling) + 1))[1:].max(initial=0))
    return np.array(bounds)


def _grown(met: scipy.sparse.csc_array) -> Block:
    """From all the columns, keep admitting the row that costs the fewest. The best on the way."""
    by_row = met.tocsr()
    kept, overlap = np.ones(met.shape[1], bool), np.diff(by_row.indptr)
    best: Block = (np.empty(0, int), np.empty(0, int))
    while (width := int(kept.sum())) > 1:
        complete = overlap == width
        if complete.sum() > 1:
            best = max(best, (np.flatnonzero(complete), np.flatnonzero(kept)), key=_cells)
        if complete.all():
            break
        row = int(np.argmax(np.where(complete, -1, overlap)))
        lost = kept.copy()
        lost[by_row.indices[by_row.indptr[row] : by_row.indptr[row + 1]]] = False
        overlap = overlap - np.bincount(
            met[:, np.flatnonzero(lost)].indices, minlength=len(overlap)
        )
        kept &= ~lost
    return best
