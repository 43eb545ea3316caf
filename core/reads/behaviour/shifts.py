"""`shifts`: whether the map predicts how the answer moves when one thing in the prompt changes."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtr

from core.fits.linear.ridge_fits import answer_basis
from core.fits.nonlinear.tuning import CURVED_RUNGS
from core.numerics.device import Array, namespace, squared_norms, to_numpy
from core.numerics.linear.projection import rows_within
from core.numerics.ratios import ratio
from core.reads.behaviour.swaps import (
    CONTRASTS,
    LEAST_GROUPS,
    MOST_PAIRS,
    SWAPS,
    Swaps,
    contrast_pairs,
    contrast_swaps,
    crossing_swaps,
    swap_pairs,
    swap_study,
    swapped_groups,
)
from core.scoring.ceilings import Draws
from core.scoring.costs import rung_seconds
from core.scoring.predictions import map_kind
from core.scoring.store_gates import outlier_cautions
from core.study.gate import Gate, named
from core.study.imported import source_gates
from core.study.intervals import Bootstrap, with_bounds
from core.study.settings import ChosenMap, DrawSettings
from core.study.states import batches
from core.study.steps import DRAWS, Findings, Output, Task, read
from core.study.study import Study
from data import Refusal, Store

MEASURES = ("cosine", "size_ratio", "accuracy")
# A shift is predicted if its mean cosine is above 0 and reaches the first of these. It is not if
# that is shown to be below the second.
LEAST_COSINE, NEGLIGIBLE_COSINE = 0.05, 0.1
LEAST_DRAWN_PAIRS = 10


class ShiftSettings(DrawSettings, ChosenMap):
    own_arms = ("context",)


def _lacking(store: Store) -> str | None:
    if "contrast" in store or _is_crossed(store):
        return None
    return store.unusable.get("contrast") or (
        "shifts needs 'prefix_id' and 'query_id', or pairs from `eps import contrasts`. Add either "
        f"to {store.name}."
    )


def _is_crossed(store: Store) -> bool:
    return "prefix_id" in store and "query_id" in store


def _tasks(study: Study) -> list[Task]:
    held = [swap_study(study, kind) for kind in SWAPS if _is_crossed(study.store)]
    return [task for one in held for task in map_kind(study.settings.map).tasks(one, "context")]


def _seconds(study: Study) -> float:
    rung = study.settings.map
    return 1 + 2 * rung_seconds(study, "context", rung) * (rung in CURVED_RUNGS)


def _outputs() -> dict[str, Output]:
    measures = {
        "cosine": Output(
            "Cosine", "Between the predicted and the real difference, the mean over pairs"
        ),
        "size_ratio": Output(
            "Size ratio", "The mean length of the predicted difference, over that of the real one"
        ),
        "accuracy": Output(
            "Pair accuracy",
            "How often the two predictions match their own answers better than each other's",
        ),
    }
    references = {
        "copy": ("copying the context", "The same, with the contexts' difference as prediction"),
        "shuffled": (
            "shuffled pairs",
            "The same, with the prediction for another pair of the kind",
        ),
        "ceiling": ("ceiling", "What a perfect map would score, from pairs whose rows have draws"),
    }
    return measures | {
        f"{name}_{suffix}": Output(f"{measure.long_name}, {words}", description)
        for name, measure in measures.items()
        for suffix, (words, description) in references.items()
    }


@read(
    "shifts",
    question="behaviour",
    asks="Does the map predict how the answer moves when one thing in the prompt changes?",
    settings=ShiftSettings,
    uses=(*CONTRASTS, *DRAWS),
    lacking=_lacking,
    builds_on=_tasks,
    seconds=_seconds,
    outputs={
        **_outputs(),
        "gain_over_copy": Output("Cosine gained over copying", "On the same pairs"),
        "gain_over_shuffled": Output(
            "Cosine gained over shuffled pairs",
            "What is predicted of each pair, beyond what its whole kind shares",
        ),
        "verdict": Output(
            "Verdict",
            "`predicted` if `cosine` is at least 0.05 and its interval lies above 0; else `not "
            "predicted` if that lies below 0.1; else `inconclusive`",
        ),
        "n_pairs": Output("Pairs", "How many are scored; at most 4,000 of a kind"),
        "n_groups": Output("Groups", "The fewest different things that a side of the pairs swaps"),
        "pair_rows": Output("Rows", "The store positions of each pair"),
        "pair_kind": Output("Kind", "Of each pair"),
        "pair_cosine": Output("Cosine of a pair", "Between its predicted and real difference"),
    },
)
def shifts(study: Study) -> Findings:
    crossed = [crossing_swaps(study, kind) for kind in SWAPS if _is_crossed(study.store)]
    swaps, contrasts, gates = [one for one in crossed if one], contrast_pairs(study), []
    try:
        swaps += list(contrast_swaps(study, contrasts)) if contrasts else []
    except Refusal as refusal:
        if not swaps:
            raise
        finding = "The imported pairs are left out"
        gates.append(Gate("Imported pairs", "caution", None, str(refusal), finding=finding))
    found = {one.kind: _of_kind(one, contrasts.get(one.kind)) for one in study.each(swaps)}
    if not (kinds := {kind: one for kind, one in found.items() if one is not None}):
        raise Refusal(
            "No two held-out rows share a query or a prefix and differ in their answers, so there "
            "is no pair to predict. Lower n_folds, or add pairs with `eps import contrasts`."
        )
    result = xr.concat([one.drop_dims("swap") for one in kinds.values()], "kind", data_vars="all")
    per_pair = [one[["pair_rows", "pair_kind", "pair_cosine"]] for one in kinds.values()]
    result = result.assign_coords(kind=list(kinds)).merge(xr.concat(per_pair, "swap"))
    gates += source_gates(swaps[0].study, "fail") if study.settings.imported_map else []
    outliers = [replace(gate, arm=None) for gate in outlier_cautions(study, ["context"])]
    return result, [*gates, _pairs_gate(result), *outliers]


def _of_kind(swaps: Swaps, imported: np.ndarray | None) -> xr.Dataset | None:
    study = swaps.study
    scored = np.zeros(len(swaps.rows), bool)
    for fold, test in enumerate(study.split.test):  # an imported map may have met some of them
        scored |= (swaps.fold == fold) & np.isin(swaps.rows, test).all(axis=1)
    if not scored.any():
        return None
    real, predicted, copied = _differences(study, swaps.rows[scored], swaps.fold[scored])
    if not (moved := squared_norms(real) > 0).any():
        return None
    kept = np.flatnonzero(scored)[moved]
    real, predicted, copied = (one[study.device.put(moved)] for one in (real, predicted, copied))
    shuffled = _shuffled(study, predicted, either_way=imported is None)
    guesses = {"": predicted, "_copy": copied, "_shuffled": shuffled}
    terms = np.stack([_terms(guess, real) for guess in guesses.values()], axis=1)
    bootstrap = Bootstrap.over(
        study, kept, {str(at): codes for at, codes in enumerate(swaps.codings)}
    )
    value, resampled = _measures(terms.sum(axis=0)), _measures(bootstrap.sums(terms))
    bounds = bootstrap.interval(resampled)
    variables: dict[str, Any] = {}
    for at, suffix in enumerate(guesses):
        for index, measure in enumerate(MEASURES):
            variables[f"{measure}{suffix}"] = value[at, index]
            variables[f"{measure}{suffix}_interval"] = with_bounds((), bounds[at, index])
        if suffix:
            gains = bootstrap.interval(resampled[:, 0, :1] - resampled[:, at, :1])[0]
            variables[f"gain_over{suffix}"] = value[0, 0] - value[at, 0]
            variables[f"gain_over{suffix}_interval"] = with_bounds((), gains)
    ceilings = _ceilings(study, swaps.kind, imported)
    variables |= {f"{name}_ceiling": one for name, one in zip(MEASURES, ceilings, strict=True)}
    verdict = _verdict(value[0, 0], *bounds[0, 0]) if bootstrap.n_groups >= LEAST_GROUPS else None
    return xr.Dataset(
        variables
        | {
            "verdict": np.array(verdict or "inconclusive", object),
            "n_pairs": len(kept),
            "n_groups": bootstrap.n_groups,
            "pair_rows": (("swap", "side"), swaps.rows[kept]),
            "pair_kind": ("swap", np.full(len(kept), swaps.kind, object)),
            "pair_cosine": ("swap", terms[:, 0, 0]),
        }
    )


def _differences(study: Study, pairs: np.ndarray, fold_of: np.ndarray) -> list[Array]:
    """Of the answers, the predictions and the contexts: each (pairs, d), within the basis."""
    maps, device = map_kind(study.settings.map).maps(study, "context"), study.device
    found = [device.zeros(len(pairs), study.store.dim) for _ in range(3)]
    for fold in np.unique(fold_of).tolist():
        fold_map, basis = maps[fold], answer_basis(study, fold)
        for at in batches(np.flatnonzero(fold_of == fold), 2 * study.store.dim):
            rows = pairs[at].T.ravel()
            x = study.contexts.take(rows)
            for total, values in zip(
                found, (study.answers.take(rows), fold_map(x), x), strict=True
            ):
                moved = values[len(at) :] - values[: len(at)]
                total[device.put(at)] = rows_within(basis, moved)
    return found


def _shuffled(study: Study, predicted: Array, either_way: bool) -> Array:
    """For each pair, another's prediction. A crossing's pairs have no before and after, and so are
    taken `either_way`."""
    rng, put = study.rng("shuffled pairs"), study.device.put
    order = rng.permutation(len(predicted))
    others = predicted[put(np.roll(order, 1)[np.argsort(order)])]
    return others * put(rng.choice([-1.0, 1.0], (len(order), 1))) if either_way else others


def _terms(guess: Array, real: Array) -> np.ndarray:
    """(pairs, 5): the cosine, the two lengths, whether the pair is matched, and 1.

    The predictions are nearer to their own answers than to each other's just when the two
    differences have a positive product. A guess of no difference has cosine 0, and is a tie.
    """
    products = to_numpy(namespace(real).einsum("ij,ij->i", guess, real)).astype(np.float64)
    guessed, moved = np.sqrt(squared_norms(guess)), np.sqrt(squared_norms(real))
    cosines = np.nan_to_num(ratio(products, guessed * moved))
    return np.stack([cosines, guessed, moved, (np.sign(products) + 1) / 2, np.ones(len(real))], 1)


def _measures(sums: np.ndarray) -> np.ndarray:
    """(..., 3) from sums (..., 5) of `_terms`."""
    return ratio(sums[..., [0, 1, 3]], sums[..., [4, 2, 4]])


def _verdict(cosine: float, low: float, high: float) -> str | None:
    if low > 0 and cosine >= LEAST_COSINE:
        return "predicted"
    return "not predicted" if high < NEGLIGIBLE_COSINE else None


def _ceilings(study: Study, kind: str, imported: np.ndarray | None) -> np.ndarray:
    """The three measures for the best prediction of one draw's difference: its expectation."""
    rows = study.rows.fit if imported is None else np.unique(imported)
    if (draws := Draws.among(study, rows)) is None:
        return np.full(len(MEASURES), np.nan)
    if imported is None:
        swapped, kept = (swapped_groups(study, unit) for unit in SWAPS[kind][:2])
        pairs = swap_pairs(draws.rows, swapped, kept, study.rng("drawn swaps", kind))[:MOST_PAIRS]
    else:
        pairs = imported[np.isin(imported, draws.rows).all(axis=1)]
    if len(pairs) < LEAST_DRAWN_PAIRS:
        return np.full(len(MEASURES), np.nan)
    blocks = zip(*map(draws.blocks, pairs.T), strict=True)
    moved = (draws.by_row(second - first) for (_, first), (_, second) in blocks)
    return _best_possible(np.concatenate([one @ one.mT for one in moved]))


def _best_possible(grams: np.ndarray) -> np.ndarray:
    """From the products (pairs, K, K) of the draws' differences. Two draws share only the expected
    difference, so their mean product is its squared length. A pair is matched unless the noise
    along it exceeds that length. That noise is taken to be normal, and measuring it takes 3 draws.
    """
    count, squares = grams.shape[1], np.diagonal(grams, axis1=1, axis2=2)
    if not (moves := squares.sum(axis=1) > 0).any():
        return np.full(len(MEASURES), np.nan)
    apart = grams[moves][:, ~np.eye(count, dtype=bool)].reshape(-1, count, count - 1)
    shared, n_products = apart.mean(axis=(1, 2)), count * (count - 1) // 2
    # Each pair's estimate is noisy, which a square root would turn into a bias. So the estimates
    # are drawn together, until they vary only as much as the pairs do.
    error = apart.var(axis=(1, 2)).mean() / max(n_products - 1, 1)
    kept = np.sqrt(1 - error / shared.var()) if shared.var() > error else 0.0
    expected = np.sqrt((shared.mean() + kept * (shared - shared.mean())).clip(min=0))
    real, matched_share = np.sqrt(squares[moves].mean(axis=1)), np.nan
    if count > 2:
        noise = np.sqrt(apart.var(axis=2, ddof=1).mean() / squares[moves].mean())
        matched_share = ndtr(expected / noise).mean() if noise > 0 else 1.0
    return np.array([(expected / real).mean(), expected.sum() / real.sum(), matched_share])


def _pairs_gate(result: xr.Dataset) -> Gate:
    name, least = "Held-out pairs", int(result["n_groups"].min())
    if least >= LEAST_GROUPS:
        sentence = "Each pair is predicted by one map, which has met neither of the things swapped."
        return Gate(name, "pass", least, sentence)
    few = named(result["kind"].values[result["n_groups"].values < LEAST_GROUPS])
    sentence = (
        f"The pairs of {few} swap fewer than {LEAST_GROUPS} different things on a side, so their "
        "intervals are rough and there is no verdict. Add pairs."
    )
    return Gate(name, "caution", least, sentence, finding="Few different pairs")
