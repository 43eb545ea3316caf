"""The shared linear fits: answer components, and each arm's ridge map per fold and on all rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from functools import partial
from typing import Any, TypeVar

import numpy as np

from core.numerics.device import Array, Device, add_by, to_numpy
from core.numerics.moments import Components, Moments
from core.numerics.penalty import Choice, HoldoutErrors, choose_penalty
from core.numerics.ridge import Ridge, ridge_from_distinct, ridge_from_moments, ridge_side_by_side
from core.protocol.arms import Inputs
from core.protocol.folds import Split, disjoint_parts, holdouts
from core.protocol.row_pass import gathered, summed, sums_fit, training_moments
from core.protocol.settings import STITCH
from core.protocol.states import States, batches, is_held, memory_budget
from core.protocol.steps import Pieces, Task, shared_fit
from core.protocol.study import Study
from data import Refusal
from data.bank import Arrays

T = TypeVar("T")

SKETCH_COLUMNS = 64
# Holdouts remove at least this many rows in all, and more where inputs are narrow.
HOLDOUT_ROWS = 3072
HOLDOUT_VALUES = 2**22
# The stitch's prefix penalty may move this many decades from its own arm's, against the query's.
MOST_RATIO_DECADES = 3
# A share of the row pass has enough rows to be worth writing its two d x d matrices.
SHARE_ROWS_PER_DIM = 16
MOST_SHARES = 24


def pieces_of(fold: int, value: Any) -> Pieces:
    """A dataclass of arrays and numbers, as the pieces of a shared fit."""
    for item in fields(value):
        yield f"{fold}.{item.name}", getattr(value, item.name)


def fold_pieces(values: Iterable[Any]) -> Pieces:
    """One such dataclass for each fold."""
    for fold, value in enumerate(values):
        yield from pieces_of(fold, value)


class PerFold(Sequence[T]):
    """The dataclasses that `pieces_of` saved, one per fold, each moved to the device on access."""

    def __init__(self, kind: type[T], arrays: Arrays, device: Device) -> None:
        self._kind, self._arrays, self._device = kind, arrays, device

    def __len__(self) -> int:
        return len({name.partition(".")[0] for name in self._arrays if "." in name})

    def __getitem__(self, fold: Any) -> Any:
        start = f"{range(len(self))[fold]}."
        values = {
            name.removeprefix(start): self._device.put(array) if array.ndim else array.item()
            for name, array in self._arrays.items()
            if name.startswith(start)
        }
        return self._kind(**values)


def split_of(study: Study, whole: bool) -> Split:
    return study.whole if whole else study.split


@shared_fit("answer components")
def fitted_components(study: Study, whole: bool) -> Pieces:
    trains, answers = split_of(study, whole).train, study.answers
    moments = training_moments(study, trains, lambda rows: Moments.of(answers.take(rows)))
    yield from fold_pieces(study.map(lambda own: Components.of(own()), moments))


def answer_components(study: Study, whole: bool = False) -> Sequence[Components]:
    """The principal components of each fold's training answers, or of all fit rows'."""
    return PerFold(
        Components, fitted_components(study.having(basis="ambient"), whole), study.device
    )


def answer_basis(study: Study, fold: int, whole: bool = False) -> Array | None:
    """The (d, k) columns that the `basis` setting keeps in this fold; None if it is ambient."""
    if study.settings.basis == "ambient":
        return None
    return answer_components(study, whole)[fold].vectors[:, : study.settings.basis]


def answer_sketch(study: Study, basis: Array | None, columns: int, *purpose: object) -> Array:
    """(d, columns) random directions within the basis, which keep squared errors in proportion."""
    width = study.store.dim if basis is None else basis.shape[1]
    sketch = study.device.eye(width)
    if width > columns:
        sketch = study.device.put(study.rng(*purpose).standard_normal((width, columns)))
    return sketch if basis is None else basis @ sketch


def answer_bases(study: Study, whole: bool = False) -> list[Array | None]:
    return [answer_basis(study, fold, whole) for fold in range(len(split_of(study, whole)))]


def _fits_distinct(study: Study, inputs: Inputs, trains: tuple[np.ndarray, ...]) -> bool:
    """Whether the inputs are so few, or repeat so often, that each is best taken once."""
    rows = np.unique(np.concatenate(trains))
    distinct = len(np.unique(inputs.entry[rows]))
    few = distinct < max(inputs.dim, len(rows) / 2)
    return few and distinct * inputs.dim * 8 * (len(trains) + 4) <= memory_budget() / 2


def _paired(inputs: Inputs, answers: States, rows: np.ndarray) -> Moments:
    return Moments.of(inputs.take(rows), answers.take(rows))


def _from_moments(moments: Callable[[], Moments]) -> Ridge:
    return ridge_from_moments(moments())


def decompositions(
    study: Study, inputs: Inputs, trains: tuple[np.ndarray, ...]
) -> list[Callable[[], Ridge]]:
    """Per training set, a function that gives, once, the fit from which every penalty follows."""
    answers = study.answers
    if not _fits_distinct(study, inputs, trains):
        moments = training_moments(study, trains, partial(_paired, inputs, answers))
        return [partial(_from_moments, own) for own in moments]
    distinct, _ = inputs.distinct(np.unique(np.concatenate(trains)))
    codes = np.searchsorted(inputs.entry[distinct], inputs.entry)
    parts, makeup = disjoint_parts(trains)

    def summed_by_input(part: np.ndarray) -> tuple[np.ndarray, Array]:
        present = np.unique(codes[part])
        return present, answers.sum_by(part, np.searchsorted(present, codes), len(present))

    sums = list(study.map(summed_by_input, parts))

    def fitted(train: np.ndarray, indices: list[int]) -> Ridge:
        present, counts = np.unique(codes[train], return_counts=True)
        total = study.device.zeros(len(present), answers.dim)
        for own, part in (sums[index] for index in indices):
            total[study.device.put(np.searchsorted(present, own))] += part
        return ridge_from_distinct(inputs.take(distinct[present]), counts, total)

    return [partial(fitted, *fold) for fold in zip(trains, makeup, strict=True)]


def _shares(study: Study, arm: str, whole: bool) -> list[tuple[int, int, int]]:
    """(part, start, stop) of each task that shares the row pass. Contexts that are held in memory
    need none, since the pass is then a small part of the fit."""
    shape = (study.store.n_rows, study.store.dim)
    if arm != "context" or is_held(shape, study.device) or not (whole or study.can_split):
        return []
    trains = split_of(study, whole).train
    if _fits_distinct(study, study.inputs(arm), trains) or not sums_fit(study, trains):
        return []
    step = max(SHARE_ROWS_PER_DIM * shape[1], shape[0] // MOST_SHARES)
    return [
        (index, start, start + step)
        for index, part in enumerate(disjoint_parts(trains)[0])
        for start in range(0, len(part), step)
    ]


@shared_fit("moments")
def share_of_moments(study: Study, whole: bool, part: int, start: int, stop: int) -> Pieces:
    rows = disjoint_parts(split_of(study, whole).train)[0][part][start:stop]
    of = partial(_paired, study.inputs("context"), study.answers)
    yield from pieces_of(0, summed(study, rows, of))


def _share_tasks(study: Study, arm: str, whole: bool) -> list[Task]:
    plain = study.having(basis="ambient")
    return [share_of_moments.task(plain, whole, *share) for share in _shares(study, arm, whole)]


def _arm_decompositions(study: Study, arm: str, whole: bool) -> list[Callable[[], Ridge]]:
    trains, tasks = split_of(study, whole).train, _share_tasks(study, arm, whole)
    if not tasks:
        return decompositions(study, study.inputs(arm), trains)
    shares = (PerFold(Moments, task.run(study), study.device)[0] for task in tasks)
    makeup = [
        [at for at, task in enumerate(tasks) if task.arguments[1] in parts]
        for parts in disjoint_parts(trains)[1]
    ]
    return [partial(_from_moments, own) for own in gathered(shares, makeup)]


def coordinates(fit: Ridge, inputs: Inputs, rows: np.ndarray) -> Array:
    """`fit.coordinates` of these rows' inputs, with each distinct input multiplied once."""
    total, start = None, 0
    for table, positions in zip(inputs.tables, inputs.positions, strict=True):
        block = slice(start, start := start + table.dim)
        distinct, inverse = np.unique(positions[rows], return_inverse=True)
        part = (table.take(distinct) - fit.mean_x[block]) @ fit.loadings[block]
        part = part[table.device.put(inverse)]
        total = part if total is None else total + part
    return total


def best_penalty(
    study: Study,
    fit: Ridge,
    inputs: Inputs,
    train: np.ndarray,
    basis: Array | None,
    targets: Inputs | None = None,
) -> Choice:
    """Choose on training rows alone, holding out whole groups as the outer folds do. `targets`
    are what the fit predicts, if not the answers."""
    most_rows = max(HOLDOUT_ROWS * len(study.units), HOLDOUT_VALUES // max(inputs.dim, 256))
    rows, held = holdouts(
        train, study.units, study.settings.n_folds, most_rows, study.rng("holdouts")
    )
    sketch = answer_sketch(study, basis, SKETCH_COLUMNS, "penalty")
    z, y = coordinates(fit, inputs, rows), (targets or study.answers).take(rows)
    return choose_penalty(HoldoutErrors(fit, z, y, sketch, held))


def _before_ridge(study: Study, arm: str, whole: bool) -> list[Task]:
    if arm == STITCH:
        return [fitted_ridge.task(study, block, whole) for block in ("prefix_end", "bare_query")]
    return _share_tasks(study, arm, whole)


@shared_fit("ridge", builds_on=_before_ridge)
def fitted_ridge(study: Study, arm: str, whole: bool) -> Pieces:
    trains, inputs = split_of(study, whole).train, study.inputs(arm)
    if arm == STITCH:
        yield from _fitted_stitch(study, whole)
        return
    bases, fits = answer_bases(study, whole), _arm_decompositions(study, arm, whole)

    def tuned(fold: int) -> Ridge:
        fit, basis, penalty = fits[fold](), bases[fold], study.settings.penalty
        if penalty == "chosen":
            penalty = best_penalty(study, fit, inputs, trains[fold], basis).penalty
        elif penalty < fit.resolution:
            raise Refusal(f"A penalty below {fit.resolution:.1g} is lost in rounding. Raise it.")
        return (fit if basis is None else fit.within(basis)).at(penalty)

    yield from fold_pieces(study.map(tuned, range(len(trains))))


def block_overlap(study: Study, prefix: Ridge, query: Ridge, rows: np.ndarray) -> Array:
    """z_prefixᵀ z_query over these rows, for `ridge_side_by_side`."""
    prefixes, queries = study.inputs("prefix_end"), study.inputs("bare_query")
    distinct, codes = prefixes.distinct(rows)
    summed = study.device.zeros(len(distinct), len(query.spectrum))
    for batch in batches(np.arange(len(rows)), queries.dim):
        add_by(summed, coordinates(query, queries, rows[batch]), codes[batch])
    return coordinates(prefix, prefixes, distinct).T @ summed


def _fitted_stitch(study: Study, whole: bool) -> Pieces:
    """Start from each block's own penalty, then tune their ratio and their common factor."""
    prefixes, queries = (ridge_fits(study, arm, whole) for arm in ("prefix_end", "bare_query"))
    trains = split_of(study, whole).train
    for fold in study.each(range(len(trains))):
        prefix, query, train = prefixes[fold], queries[fold], trains[fold]
        overlap = block_overlap(study, prefix, query, train)
        if study.settings.penalty == "chosen":
            basis = answer_basis(study, fold, whole)
            fit, penalties = _tuned_stitch(study, prefix, query, overlap, train, basis)
        else:
            fit, penalties = (
                ridge_side_by_side(prefix, query, overlap),
                [study.settings.penalty] * 2,
            )
        yield from pieces_of(fold, fit)
        yield "block_penalties", np.array([penalties])


def _tuned_stitch(
    study: Study,
    prefix: Ridge,
    query: Ridge,
    overlap: Array,
    train: np.ndarray,
    basis: Array | None,
) -> tuple[Ridge, list[float]]:
    # A block that predicts nothing alone has a penalty too large to start a search from.
    prefix, query = (
        fit.at(min(fit.penalty, float(to_numpy(fit.spectrum).max(initial=1))))
        for fit in (prefix, query)
    )

    def tried(decades: int) -> tuple[float, int, Ridge]:
        fit = ridge_side_by_side(prefix.at(prefix.penalty * 10.0**decades), query, overlap)
        choice = best_penalty(study, fit, study.inputs(STITCH), train, basis)
        return choice.error, decades, fit.at(choice.penalty)

    best = tried(0)
    for direction in (-1, 1):
        while (
            abs(best[1]) < MOST_RATIO_DECADES and (other := tried(best[1] + direction))[0] < best[0]
        ):
            best = other
        if best[1]:
            break
    _, decades, fit = best
    return fit, [fit.penalty * prefix.penalty * 10.0**decades, fit.penalty * query.penalty]


def ridge_fits(study: Study, arm: str, whole: bool = False) -> Sequence[Ridge]:
    """An arm's ridge map in each fold, between the centred coordinates of `Inputs` and `States`."""
    return PerFold(Ridge, fitted_ridge(study, arm, whole), study.device)


def whole_fit(study: Study, arm: str) -> Ridge:
    """An arm's ridge map on all fit rows: the operator that Q4 and Q5 study."""
    return ridge_fits(study, arm, whole=True)[0]


def raw_bias(study: Study, arm: str, fit: Ridge, weight: np.ndarray) -> np.ndarray:
    """b in answer = W x + b, in the store's own coordinates."""
    mean_x = to_numpy(fit.mean_x).astype(np.float64) + study.inputs(arm).origin
    return study.answers.raw(fit.mean_y) - weight @ mean_x
