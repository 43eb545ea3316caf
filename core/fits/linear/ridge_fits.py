"""The shared linear fits: answer components, and each arm's ridge map per fold and on all rows."""

from collections.abc import Sequence

import numpy as np

from core.fits.linear.decompositions import arm_decompositions, share_tasks
from core.fits.linear.row_pass import training_moments
from core.numerics.device import Array, add_by, to_numpy
from core.numerics.linear.moments import Components, Moments
from core.numerics.linear.penalty import Choice, Holdout, HoldoutErrors, choose_penalty
from core.numerics.linear.ridge import Ridge, ridge_side_by_side
from core.study.arms import Inputs
from core.study.folds import holdouts
from core.study.groups import hash_of_arrays
from core.study.per_fold import PerFold, fold_pieces, pieces_of, split_of
from core.study.settings import STITCH
from core.study.states import batches
from core.study.steps import Pieces, Task, shared_fit
from core.study.study import Study
from data import Refusal

SKETCH_COLUMNS = 64
# Holdouts remove at least this many rows in all, and more where inputs are narrow.
HOLDOUT_ROWS = 3072
HOLDOUT_VALUES = 2**22
HOLDOUT_PAIRS = 2**18
ENOUGH_HOLDOUTS = 32
# The stitch's prefix penalty may move this many decades from its own arm's, against the query's.
MOST_RATIO_DECADES = 3


@shared_fit("answer components", of_training_rows=True)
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


def coordinates(fit: Ridge, inputs: Inputs, rows: np.ndarray) -> Array:
    """`fit.coordinates` of these rows' inputs, with each distinct input multiplied once."""
    total, start = None, 0
    for table, positions in zip(inputs.tables, inputs.positions, strict=True):
        block = slice(start, start := start + table.dim)
        distinct, inverse = np.unique(positions[rows], return_inverse=True)
        repeats = len(distinct) < len(rows)
        x = table.take(distinct if repeats else positions[rows])
        x -= fit.mean_x[block]
        part = x @ fit.loadings[block]
        part = part[table.device.put(inverse)] if repeats else part
        total = part if total is None else total + part
    return total


def penalty_holdouts(study: Study, dim: int, train: np.ndarray) -> tuple[np.ndarray, list[Holdout]]:
    """The holdouts that choose a penalty for inputs of this width, and the rows that they index."""
    most_rows = max(HOLDOUT_ROWS * len(study.units), HOLDOUT_VALUES // max(dim, 256))
    settings, units = study.settings, study.units
    key = (
        "holdouts",
        hash_of_arrays(train, *units.values()),
        most_rows,
        settings.n_folds,
        settings.seed,
    )
    return study.remember(
        key, lambda: holdouts(train, units, settings.n_folds, most_rows, study.rng("holdouts"))
    )


def holdout_errors(
    study: Study,
    fit: Ridge,
    inputs: Inputs,
    train: np.ndarray,
    sketch: Array,
    targets: Inputs | None = None,
) -> HoldoutErrors:
    """The errors along the columns of `sketch` (d, k) when whole groups of `train` are held out, as
    the outer folds do. `targets` are what the fit predicts, if not the answers."""
    rows, held = penalty_holdouts(study, inputs.dim, train)
    distinct, places = inputs.distinct(rows)
    # A holdout costs the square of its distinct inputs, so fewer of the large ones are taken.
    size = np.mean([len(np.unique(places[one.removed])) for one in held[:ENOUGH_HOLDOUTS]])
    held = held[: max(ENOUGH_HOLDOUTS, int(HOLDOUT_PAIRS * len(study.units) / size**2))]
    z, y = coordinates(fit, inputs, distinct), (targets or study.answers).take(rows)
    return HoldoutErrors(fit, z, y, sketch, held, places)


def best_penalty(
    study: Study,
    fit: Ridge,
    inputs: Inputs,
    train: np.ndarray,
    basis: Array | None,
    targets: Inputs | None = None,
) -> Choice:
    """The penalty of least `holdout_errors` along random answer directions within the `basis`."""
    sketch = answer_sketch(study, basis, SKETCH_COLUMNS, "penalty")
    return choose_penalty(holdout_errors(study, fit, inputs, train, sketch, targets))


def _before_ridge(study: Study, arm: str, whole: bool) -> list[Task]:
    if arm == STITCH:
        return [fitted_ridge.task(study, block, whole) for block in ("prefix_end", "bare_query")]
    return share_tasks(study, arm, whole)


@shared_fit("ridge", builds_on=_before_ridge, of_training_rows=True)
def fitted_ridge(study: Study, arm: str, whole: bool) -> Pieces:
    trains, inputs = split_of(study, whole).train, study.inputs(arm)
    if arm == STITCH:
        yield from _fitted_stitch(study, whole)
        return
    bases, fits = answer_bases(study, whole), arm_decompositions(study, arm, whole)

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
