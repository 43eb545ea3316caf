"""`breakdown`: the held-out score for each value of a row variable, such as turn or topic."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr
from pydantic import Field
from scipy.special import ndtr, ndtri

from core.reads.curves.gates import repeated_queries_by_arm
from core.scoring.map_gates import prediction_gates, prediction_seconds, prediction_tasks
from core.scoring.predictions import held_out
from core.scoring.scores import Errors
from core.study.gate import PERMUTATION_NULL, SIGNAL, Gate, named
from core.study.intervals import Bootstrap, with_bounds
from core.study.levels import by_in_key, check_variable, dividing_variables, levels_of
from core.study.settings import MapSettings
from core.study.steps import Findings, Output, read
from core.study.study import Study
from data import Store

LEAST_GROUPS = 5


class BreakdownSettings(MapSettings):
    choices: ClassVar[dict[str, Any]] = {
        "by": lambda store: list[Any](dividing_variables(store)) or [None]
    }

    by: str | None = Field(
        None,
        title="By",
        description="A variable of the rows. By default the first with few values, else the folds.",
    )

    def fitted_to(self, store: Store) -> Self:
        by = self.by or next(iter(dividing_variables(store)), None)
        if by:
            check_variable(store, by)
        return super().fitted_to(store).model_copy(update={"by": by})


@read(
    "breakdown",
    question="curves",
    asks="Is the map as good for every kind of row?",
    settings=BreakdownSettings,
    also_keyed=by_in_key,
    builds_on=prediction_tasks,
    seconds=prediction_seconds,
    outputs={
        "r2": Output("Held-out R²", "Of one level's rows, against that level's own mean answer"),
        "r2_overall": Output("R² of all rows", "Against the mean of all scored rows"),
        "p_value": Output(
            "p of the widest gap",
            "Between the best and the worst level of those with 5 groups or more, times the number "
            "of pairs of such levels",
        ),
        "n_rows": Output("Rows", "How many of the level's rows are scored"),
        "n_groups": Output("Groups", "How many held-out groups they are in"),
    },
)
def breakdown(study: Study) -> Findings:
    held = [held_out(study, arm, study.settings.map) for arm in study.each(study.arms)]
    rows, by = held[0].rows, study.settings.by
    if by:
        names, members = levels_of(study.store, by, rows)
    else:
        members = [test for test in held[0].split.test if len(test)]
        names = np.array([f"fold {at + 1}" for at in range(len(members))], object)
    r2, bounds, n_groups = [], [], []
    for own in study.each(members):
        among, sst = np.isin(rows, own), held[0].errors_among(own).sst
        sse = np.stack([one.errors.sse[among] for one in held], axis=1)
        errors = Errors(sse, np.broadcast_to(sst[:, None] * (len(own) > 1), sse.shape))
        bootstrap = Bootstrap.over(study, rows[among])
        r2.append(errors.r2)
        bounds.append(errors.interval(bootstrap))
        n_groups.append(bootstrap.n_groups)
    result = xr.Dataset(
        {
            "r2": (("arm", "level"), np.stack(r2, axis=1)),
            "r2_interval": with_bounds(("arm", "level"), np.stack(bounds, axis=1)),
            "r2_overall": ("arm", [float(one.errors.r2) for one in held]),
            "p_value": ("arm", _widest_gap(np.array(r2), np.array(bounds), np.array(n_groups))),
            "n_rows": ("level", list(map(len, members))),
            "n_groups": ("level", n_groups),
        },
        {"arm": list(study.arms), "level": names},
    )
    repeated = repeated_queries_by_arm(study)
    # A map that fails overall may still predict within one level, and this read is to show that.
    gates = [
        replace(gate, status="caution")
        if gate.name in (SIGNAL, PERMUTATION_NULL) and gate.status == "fail"
        else gate
        for gate in prediction_gates(study)
    ]
    return result, [*gates, *repeated, _groups_gate(names, np.array(n_groups))]


def _widest_gap(r2: np.ndarray, bounds: np.ndarray, n_groups: np.ndarray) -> list[float]:
    """Per arm, Bonferroni's p from `r2` (levels, arms). The intervals give the standard errors."""
    found = []
    for scores, (low, high) in zip(r2.T, bounds.transpose(1, 2, 0), strict=True):
        known = np.flatnonzero((n_groups >= LEAST_GROUPS) & np.isfinite(scores + low + high))
        if len(known) < 2:
            found.append(np.nan)
            continue
        worst, best = known[np.argsort(scores[known])[[0, -1]]]
        error = np.hypot(scores[best] - low[best], high[worst] - scores[worst]) / ndtri(0.975)
        tail = ndtr(-(scores[best] - scores[worst]) / error) if error > 0 else 1.0
        found.append(min(1.0, len(known) * (len(known) - 1) * tail))
    return found


def _groups_gate(names: np.ndarray, n_groups: np.ndarray) -> Gate:
    name, few = "Groups in each level", names[n_groups < LEAST_GROUPS]
    if not len(few):
        sentence = f"Each level has at least {n_groups.min():,} held-out groups."
        return Gate(name, "pass", n_groups.min(), sentence)
    sentence = (
        f"Fewer than {LEAST_GROUPS} held-out groups stand behind {named(few)}, so the R² there is "
        "that of those few, and its interval is rough or absent. Add groups, or merge levels."
    )
    return Gate(name, "caution", n_groups.min(), sentence, finding="Levels with few groups")
