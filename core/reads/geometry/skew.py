"""`skew`: whether the preferences between answers have a part that no score can express."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import xarray as xr
from pydantic import Field

from core.geometry import SkewResult
from core.geometry.preference_fit import Masks, fit_preferences
from core.geometry.skew import LEAST_MATCHES, inner_masks, match_codes
from core.scoring.store_gates import fold_gates
from core.study.folds import grouped_split
from core.study.gate import SIGNAL, Gate, certified
from core.study.intervals import Bootstrap, with_bounds
from core.study.settings import DrawSettings
from core.study.steps import Findings, Output, read
from core.study.study import Study
from data import Refusal

INNER_FOLDS = 3
LEAST_INNER_PAIRS = 50
ENOUGH_PAIRS = 200
NEGLIGIBLE_GAP = 0.02


class SkewSettings(DrawSettings):
    rank: int = Field(4, ge=1, le=32, title="Planes", description="The most skew planes to fit.")


def _seconds(study: Study) -> float:
    """A fold takes some 400 passes over its paired answers, which memory's speed limits."""
    store = study.store
    paired = min(store.n_rows, 2 * store.sizes["pair"])
    return study.settings.n_folds * (2e-7 * paired * store.dim + 5e-11 * store.dim**3)


@read(
    "skew",
    question="geometry",
    asks="Can one score explain the preferences between answers?",
    settings=SkewSettings,
    needs=("preference",),
    seconds=_seconds,
    outputs={
        "scalar_accuracy": Output(
            "Accuracy of one score", "The share of held-out pairs whose winner it picks"
        ),
        "skew_accuracy": Output("Accuracy with skew planes", "The same, of a score and planes"),
        "gap": Output("Gain in accuracy", "Their difference, paired"),
        "selected_rank": Output("Planes", "How many were kept, at the median of the folds"),
        "fold_rank": Output("Planes by fold", "How many each fold kept"),
        "n_pairs": Output("Pairs", "Those of two different fit rows"),
        "n_scored": Output("Scored pairs", "Those with both rows held out in one fold"),
        "verdict": Output(
            "Verdict",
            "`skew` if the gap's interval lies above 0; `scalar` if it lies below 0.02 on 200 "
            "pairs or more; else `inconclusive`",
        ),
    },
)
def skew(study: Study[SkewSettings]) -> Findings:
    """A pair trains if both of its rows do, and is scored if both are held out."""
    pairs, basis = _fit_pairs(study), study.settings.basis
    take, proj_dim = study.answers.take, None if basis == "ambient" else basis
    folds, fits, scored, margins = [], [], [], []
    for fold in study.each(range(len(study.split))):
        train, test = (
            pairs[_within(pairs, rows[fold])] for rows in (study.split.train, study.split.test)
        )
        if len(test) and len(np.unique(match_codes(train))) >= LEAST_MATCHES:
            inner = _inner_masks(study, study.split.train[fold], train)
            rng = study.rng("planes", fold)
            fits.append(fit_preferences(take, train, inner, study.settings.rank, proj_dim, rng))
            margins.append(fits[-1].margins(take, test))
            scored.append(test)
            folds.append(fold)
    if (count := sum(map(len, scored))) < LEAST_MATCHES:
        raise Refusal(
            f"Only {count} of {len(pairs):,} pairs can be held out whole and scored. Attach more "
            "pairs, lower n_folds, or hold out the kind of group that a pair's rows share."
        )
    held = np.concatenate(scored)
    rows, local = np.unique(held, return_inverse=True)
    bootstrap = Bootstrap.over(study, rows)
    weights = _pair_weights(study, rows, local, bootstrap)
    found = SkewResult.of(fits, np.concatenate(margins), weights, bootstrap.n_groups)
    result = _dataset(study, found, folds, len(pairs))
    gates = [*fold_gates(study), signal_gate(found), pairs_gate(found, len(pairs))]
    result["verdict"] = _verdict(found) if certified(result, gates) else "withheld"
    return result, gates


def _fit_pairs(study: Study) -> np.ndarray:
    """The pairs of two different fit rows, in an order that no shuffle of the store disturbs."""
    pairs = study.load("preference").astype(np.int64)
    pairs = pairs[_within(pairs, study.rows.fit) & (pairs[:, 0] != pairs[:, 1])]
    place = np.zeros(study.store.n_rows, np.int64)
    place[study.rows.fit] = np.arange(len(study.rows.fit))
    return pairs[np.lexsort(place[pairs].T)]


def _within(pairs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.isin(pairs[:, 0], rows) & np.isin(pairs[:, 1], rows)


def _inner_masks(study: Study, rows: np.ndarray, pairs: np.ndarray) -> Masks:
    """Which training pairs fit and which validate: by whole groups, where that leaves enough."""
    with suppress(Refusal):
        for train, test in grouped_split(rows, study.units, INNER_FOLDS, study.rng("inner folds")):
            masks = _within(pairs, train), _within(pairs, test)
            if min(mask.sum() for mask in masks) >= LEAST_INNER_PAIRS:
                return masks
    return inner_masks(pairs, study.rng("inner pairs"))


def _pair_weights(
    study: Study, rows: np.ndarray, local: np.ndarray, bootstrap: Bootstrap
) -> Iterator[np.ndarray]:
    """A pair counts as often as both of its rows' groups are drawn; a shared group counts once."""
    first, second = local.T
    shared = np.all(
        [codes[rows][first] == codes[rows][second] for codes in study.units.values()], 0
    )
    return (each[first] * np.where(shared, 1, each[second]) for each in bootstrap.row_weights())


def _dataset(study: Study, found: SkewResult, folds: list[int], n_pairs: int) -> xr.Dataset:
    return xr.Dataset(
        {
            "scalar_accuracy": found.scalar_accuracy,
            "scalar_accuracy_interval": with_bounds((), np.array(found.scalar_interval)),
            "skew_accuracy": found.skew_accuracy,
            "skew_accuracy_interval": with_bounds((), np.array(found.skew_interval)),
            "gap": found.gap,
            "gap_interval": with_bounds((), np.array(found.interval)),
            "selected_rank": found.rank,
            "fold_rank": ("fold", list(found.fold_ranks)),
            "n_pairs": n_pairs,
            "n_scored": found.n_scored,
        },
        {"fold": folds},
        {
            "pairs": "attached" if "preference" in study.store.attached else "stored",
            "preference_rule": str(study.store.attrs.get("preference_rule", "")),
            "negligible_gap": NEGLIGIBLE_GAP,
            "enough_pairs": ENOUGH_PAIRS,
        },
    )


def _verdict(found: SkewResult) -> str:
    low, high = found.interval
    if low > 0:
        return "skew"
    return "scalar" if high < NEGLIGIBLE_GAP and found.n_scored >= ENOUGH_PAIRS else "inconclusive"


def signal_gate(found: SkewResult) -> Gate:
    best = max(found.scalar_accuracy, found.skew_accuracy)
    sentence = f"The better model picks the winner of {best:.1%} of held-out pairs"
    if found.scalar_interval[0] > 0.5 or found.skew_interval[0] > 0.5:
        return Gate(SIGNAL, "pass", best, f"{sentence}.")
    sentence += ", which is not shown to beat a coin. More pairs would narrow that."
    return Gate(SIGNAL, "fail", best, sentence)


def pairs_gate(found: SkewResult, n_pairs: int) -> Gate:
    sentence = f"{found.n_scored:,} of {n_pairs:,} pairs have both rows held out in one fold"
    if found.n_scored >= ENOUGH_PAIRS:
        return Gate("Scored pairs", "pass", found.n_scored, f"{sentence}.")
    sentence += ", too few to rule a gap out. Attach more pairs, or lower n_folds."
    return Gate("Scored pairs", "caution", found.n_scored, sentence)
