"""`learning-curve`: the held-out score against the number of training rows."""

from dataclasses import replace
from typing import Literal

import numpy as np
import xarray as xr
from pydantic import Field, field_validator

from core.fits.nonlinear.tuning import CURVED_RUNGS
from core.reads.curves.gates import repeated_queries_by_arm
from core.scoring.costs import rung_seconds
from core.scoring.gains import Gain
from core.scoring.map_gates import seen_inputs
from core.scoring.predictions import applied, held_out, map_kind, scored
from core.scoring.retrieval import chance_accuracy, standard_pool, top_accuracy
from core.scoring.scores import Errors
from core.scoring.store_gates import fold_gates
from core.study import folds
from core.study.intervals import Bootstrap, with_bounds
from core.study.settings import RUNGS, ArmDrawSettings
from core.study.steps import Findings, Output, Pieces, Task, read, shared_fit
from core.study.study import Study
from data import Refusal

LEAST_GROUPS = 4
# A rise in R² from twice the rows counts as none if it is below both this and this share of R².
LEAST_RISE, LEAST_SHARE = 0.01, 0.05


class CurveSettings(ArmDrawSettings):
    rungs: tuple[Literal["identity", "knn", "ridge", "rff", "nystrom", "mlp"], ...] = Field(
        ("identity", "ridge"), min_length=1, title="Rungs", description="The maps to follow."
    )
    n_sizes: int = Field(
        8, ge=2, le=16, title="Sizes", description="How many. Each is at most twice the one before."
    )

    @field_validator("rungs")
    @classmethod
    def _in_order(cls, given: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(rung for rung in RUNGS if rung in given)


def _group_codes(study: Study) -> np.ndarray:
    """Of the groups that are left out to thin a training set. Under `both`, the prefixes."""
    return next(iter(study.units.values()))


def _n_groups(study: Study) -> int:
    return min(len(np.unique(_group_codes(study)[train])) for train in study.split.train)


def _shares(study: Study) -> list[float]:
    """Of each fold's training groups, rising to 1."""
    most, count = _n_groups(study), study.settings.n_sizes
    if most <= LEAST_GROUPS:
        raise Refusal(
            f"A learning curve needs more than {LEAST_GROUPS} training groups in each fold, and "
            f"one has {most}. Add groups, raise n_folds, or hold out something else."
        )
    sizes = np.geomspace(max(LEAST_GROUPS, most / 2 ** (count - 1)), most, count)
    return (np.unique(sizes.round()) / most).tolist()


def with_fewer_groups(study: Study, share: float) -> Study:
    """The study with this share of each fold's training groups. Smaller shares lie within larger
    ones. A group that is too large to be held out is thinned by rows, or it would be all or none
    of a small set."""
    if share == 1:
        return study
    codes, fit, trains = _group_codes(study), study.rows.fit, []
    large = np.unique(codes[fit][folds.oversized(codes[fit], study.settings.n_folds)])
    for fold, train in enumerate(study.split.train):
        rng = study.rng("learning curve", fold)
        groups, own = np.unique(codes[train], return_inverse=True)
        apart = np.isin(groups, large)
        place = np.zeros(len(groups), int)
        place[~apart] = rng.permutation(np.count_nonzero(~apart))
        by_group = place[own] < round(share * len(groups)) - apart.sum()
        trains.append(train[np.where(apart[own], rng.random(len(train)) < share, by_group)])
    return study.under(replace(study.split, train=tuple(trains)))


@shared_fit("curve point")
def curve_point(study: Study, arm: str, rung: str, share: float) -> Pieces:
    """A rung's held-out errors and retrieval, when it is fitted and tuned on a share of the
    training groups. The predictions are not kept."""
    if share == 1:
        held = held_out(study, arm, rung)
    else:  # scored within the basis of all training rows, so that the sizes can be compared
        held = applied(
            study,
            study.inputs(arm),
            map_kind(rung).maps(with_fewer_groups(study, share), arm).__getitem__,
        )
    yield from vars(held.errors).items()
    yield "retrieval", top_accuracy(held)[0][0]


def _tasks(study: Study) -> list[Task]:
    pairs = [(arm, rung) for arm in study.arms for rung in study.settings.rungs]
    points = [curve_point.task(study, *pair, share) for share in _shares(study) for pair in pairs]
    return [*(scored.task(study, *pair) for pair in pairs), *points]


def _seconds(study: Study) -> float:
    """Roughly what two CPU cores take: a decomposition and a pass over the rows for each size."""
    n, dim, settings = study.store.n_rows, study.store.dim, study.settings
    decompositions = sum(min(n / 2**at, dim) ** 2 for at in range(settings.n_sizes))
    linear = dim * (40 * n * dim + 30 * settings.n_folds * decompositions) / 1.2e11
    curved = study.arms if set(settings.rungs) & set(CURVED_RUNGS) else ()
    return 1 + linear + sum(3 * rung_seconds(study, arm) for arm in curved)


@read(
    "learning-curve",
    question="curves",
    asks="Would more rows still help?",
    settings=CurveSettings,
    builds_on=_tasks,
    seconds=_seconds,
    outputs={
        "r2": Output(
            "Held-out R²",
            "Of a rung that is fitted and tuned on `n_train` rows, the mean over folds. The "
            "held-out rows are the same at every size",
        ),
        "retrieval": Output(
            "Top-1 retrieval", "How often a row's own answer is the nearest in the pool of `maps`"
        ),
        "retrieval_chance": Output("Retrieval by chance", "One over the size of that pool"),
        "n_groups": Output("Training groups", "Their number at each size, the mean over folds"),
        "rise": Output(
            "R² gained by doubling the rows",
            "The paired rise from about half of the training rows to all, per doubling",
        ),
        "verdict": Output(
            "Verdict",
            "`still rising` if the interval of `rise` lies above 0.01 or a twentieth of R², "
            "whichever is less, and `levelled off` if it lies below. `inconclusive` otherwise, or "
            "if the map is not shown to predict",
        ),
    },
)
def learning_curve(study: Study) -> Findings:
    shares, rungs, codes = _shares(study), study.settings.rungs, _group_codes(study)
    trains = [with_fewer_groups(study, share).split.train for share in shares]
    n_train = np.array([round(np.mean(list(map(len, own)))) for own in trains])
    distinct = np.r_[np.diff(n_train) > 0, True]
    shares, n_train = np.array(shares)[distinct].tolist(), n_train[distinct]
    n_groups = [np.mean([len(np.unique(codes[train])) for train in own]) for own in trains]
    curves = [
        xr.concat([_curve(study, arm, rung, shares, n_train) for rung in rungs], "rung")
        for arm in study.each(study.arms)
    ]
    pool = standard_pool(study, study.split.scored)
    result = xr.concat(curves, "arm").assign(
        n_groups=("n_train", np.round(n_groups).astype(int)[distinct]),
        retrieval_chance=chance_accuracy(len(pool))[0],
    )
    result = result.assign_coords(arm=list(study.arms), rung=list(rungs), n_train=n_train)
    # No gate on the signal: the curve matters most where the rows are too few to show one.
    gates = [*fold_gates(study), *(seen_inputs(study, arm) for arm in study.arms)]
    return result, [*gates, *repeated_queries_by_arm(study)]


def _curve(study: Study, arm: str, rung: str, shares: list[float], n: np.ndarray) -> xr.Dataset:
    points = [curve_point(study, arm, rung, share) for share in shares]
    errors = [Errors(point["sse"], point["sst"]) for point in points]
    bootstrap = Bootstrap.over(study, study.split.scored)
    bounds = np.array([one.interval(bootstrap) for one in errors])
    doublings = np.log2(n[-1] / n[:-1])
    half = int(np.abs(doublings - 1).argmin())
    gain = Gain.of(study, errors[-1], errors[half])
    low, high = gain.interval / doublings[half]
    least, verdict = min(LEAST_RISE, LEAST_SHARE * errors[-1].r2), "inconclusive"
    if bounds[-1, 0] > 0:  # a map of noise also rises, from below 0
        verdict = "still rising" if low > least else "levelled off" if high < least else verdict
    return xr.Dataset(
        {
            "r2": ("n_train", [float(one.r2) for one in errors]),
            "r2_interval": with_bounds("n_train", bounds),
            "retrieval": ("n_train", [float(point["retrieval"]) for point in points]),
            "rise": gain.value / doublings[half],
            "rise_interval": with_bounds((), np.array([low, high])),
            "verdict": np.array(verdict, object),
        }
    )
