"""When an answer direction can be predicted: the evidence for each verdict, and the verdicts.

Each verdict needs a 95% interval that excludes the others. The intervals resample the held-out
groups together, so the differences between scores are paired.
"""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from core.numerics.linear.effects import BetweenGroups
from core.numerics.ratios import ratio
from core.study.gate import Gate
from core.study.groups import occurring
from core.study.intervals import Bootstrap, with_bounds
from core.study.steps import Output
from core.study.study import Study

THRESHOLDS = {
    "least_r2": 0.05,
    "pre_query_share_of_context": 0.5,
    "least_ceiling": 0.1,
    "most_linear_share_of_ceiling": 0.5,
}
WORST_PROBE = -0.1
DECIDING = ("context", "prefix_end")
# The arms whose failed gate withholds each verdict.
RESTS_ON = {"pre-query": DECIDING, "query-gated": DECIDING, "spontaneous": ("context",)}
VERDICT_OUTPUTS = {
    "prefix_share": Output(
        "Share fixed by the prefix",
        "The share of its variance that lies between prefixes, net of the queries that each met. "
        "No function of the prefix can have a higher R². NaN if no prefix met two queries",
    ),
    "query_share": Output(
        "Share fixed by the query", "The same between queries. NaN if no query met two prefixes"
    ),
    "pre_query_margin": Output("Margin for pre-query", "Prefix end's R² less half of context's"),
    "query_margin": Output("Margin for query-gated", "Half of context's R² less `prefix_share`"),
    "best_r2": Output("Best R²", "The higher of context's and prefix end's"),
    "linear_bound": Output(
        "Bound on a linear read-out",
        "The most that a linear read-out of context could reach with unlimited groups",
    ),
    "predicts": Output("Predicted", "R² is at least 0.05, with its interval above 0"),
    "verdict": Output(
        "Verdict",
        "`pre-query`, `query-gated`, `noise-limited`, `spontaneous`, `inconclusive` or `withheld`",
    ),
    "undecided": Output("What would decide it", "For an inconclusive verdict; else empty"),
}


def verdict_evidence(
    study: Study,
    dim: str,
    truth: np.ndarray,
    predicted: Mapping[str, np.ndarray],
    probed: Mapping[str, np.ndarray] | None = None,
) -> xr.Dataset:
    """The margins and bounds that `with_verdicts` needs, each with its interval, along `dim`.

    `truth` and each arm's `predicted` are (scored rows, k), less the mean answer. `probed` are the
    predictions of the best linear probes, where those are not the `predicted` ones.
    """
    rows, probed = study.split.scored, probed or predicted
    bootstrap, factors = Bootstrap.over(study, rows), _factors(study, rows)
    prefixes = factors["prefix"]

    def summed(parts: np.ndarray) -> np.ndarray:
        """Their sum over the rows first, and then their sum in each resample."""
        return np.vstack([parts.sum(axis=0), bootstrap.sums(parts)])

    def squared_error(guess: np.ndarray | None) -> np.ndarray:
        return np.full_like(total, np.nan) if guess is None else summed((truth - guess) ** 2)

    total, between = summed(truth**2), summed(prefixes.parts(truth))
    counted = summed(prefixes.totals(truth) * prefixes.counted[:, None])
    unlearnt = summed(_unlearnt(study, truth - probed.get(DECIDING[0], np.nan), factors))
    errors = [squared_error(one.get(arm)) for one in (predicted, probed) for arm in DECIDING]
    context, early, best_context, best_early = 1 - ratio(np.array(errors), total)
    prefix_share = ratio(between, counted).clip(0, 1)
    # A probe that does much worse than the mean was misled by outliers, and bounds nothing.
    bound = np.where(best_context[0] < WORST_PROBE, 1, best_context + ratio(unlearnt, total))
    enough = THRESHOLDS["pre_query_share_of_context"] * context
    found = {
        "prefix_share": prefix_share,
        "pre_query_margin": early - enough,
        "query_margin": enough - prefix_share,
        "best_r2": np.fmax.reduce([context, early, best_context, best_early]),
        "linear_bound": bound.clip(0, 1),
    }
    of_query = np.full(truth.shape[1], np.nan)
    if queries := factors.get("query"):
        whole = queries.totals(truth)[queries.counted].sum(axis=0)
        of_query = ratio(queries.parts(truth).sum(axis=0), whole).clip(0, 1)
    variables: dict[str, object] = {"query_share": (dim, of_query)}
    for name, values in found.items():
        variables[name] = (dim, values[0])
        variables[f"{name}_interval"] = with_bounds(dim, bootstrap.interval(values[1:]))
    return xr.Dataset(variables)


def _factors(study: Study, rows: np.ndarray) -> dict[str, BetweenGroups]:
    prefix, query = study.rows.prefix[rows], study.rows.query
    if query is None:
        return {"prefix": BetweenGroups(prefix, study.rows.context[rows])}
    return {
        "prefix": BetweenGroups(prefix, query[rows]),
        "query": BetweenGroups(query[rows], prefix),
    }


def _unlearnt(study: Study, error: np.ndarray, factors: dict[str, BetweenGroups]) -> np.ndarray:
    """Each row's part in the error that unlimited groups could remove.

    Least squares on m independent units in d dimensions owes d/m of its held-out error to their
    being finite, and a tuned ridge owes no more. The units are rows, and also the prefixes and the
    queries for the part of the error that their rows share.
    """

    def finite(codes: np.ndarray) -> float:
        least = min(len(occurring(codes[train])) for train in study.split.train)
        return min(1.0, study.store.dim / max(least - 1, 1))

    of_rows = finite(study.rows.context)
    parts = error**2 * of_rows
    for name, factor in factors.items():
        if (more := finite(study.rows.groups(name)) - of_rows) > 0:
            parts += factor.parts(error) * more
    return parts


def is_predicted(result: xr.Dataset) -> xr.DataArray:
    """By `r2_tuned` where the result has it, and else by `r2`."""
    score = "r2_tuned" if "r2_tuned" in result else "r2"
    low = result[f"{score}_interval"].sel(bound="low", drop=True)
    return (result[score] >= THRESHOLDS["least_r2"]) & (low > 0)


def with_verdicts(result: xr.Dataset, gates: list[Gate]) -> xr.Dataset:
    """Adds `predicts`, `verdict` and `undecided` to any directions' `r2`, `ceiling` and
    `verdict_evidence`, each with its interval."""

    def bound(name: str, end: str) -> np.ndarray:
        return result[f"{name}_interval"].sel(bound=end).values

    # An outlying prefix that is never scored can raise the ceiling of all rows by itself.
    ceiling = np.fmin(
        result["ceiling"].values, result.get("ceiling_scored", result["ceiling"]).values
    )
    predicts = is_predicted(result)
    by_context, by_prefix = predicts.reindex(arm=list(DECIDING), fill_value=False).values
    both = all(arm in result["arm"] for arm in DECIDING)
    stable = np.minimum(bound("ceiling", "low"), ceiling) > THRESHOLDS["least_ceiling"]
    # These shares are floors under the ceiling, and come from all rows, drawn or not.
    floor = np.nan_to_num(np.fmax(result["prefix_share"].values, result["query_share"].values))
    noisy = np.maximum(bound("ceiling", "high"), floor) < THRESHOLDS["least_ceiling"]
    unseen = bound("best_r2", "high") < THRESHOLDS["least_r2"]
    powered = bound("linear_bound", "high") < THRESHOLDS["most_linear_share_of_ceiling"] * ceiling
    varies, some = result["r2"].notnull().any("arm").values, by_context | by_prefix
    verdict = _first_that_holds(
        "inconclusive",
        (~varies, "inconclusive"),
        (by_prefix & (bound("pre_query_margin", "low") > 0), "pre-query"),
        (by_context & both & (bound("query_margin", "low") > 0), "query-gated"),
        (~some & noisy, "noise-limited"),
        (stable & unseen & powered, "spontaneous"),
    )
    undecided = _first_that_holds(
        "more prefixes and queries",
        (verdict != "inconclusive", ""),
        (~varies, "answers that vary along it"),
        (
            np.where(some, not both, "context" not in result["arm"]),
            "the context and prefix-end arms",
        ),
        (some & result["prefix_share"].isnull().values, "two queries or more for each prefix"),
        (some, "more prefixes"),
        (np.isnan(ceiling), "draws, for a noise ceiling"),
        (~stable, "more drawn rows"),
    )
    failed = {gate.arm for gate in gates if gate.status == "fail"}
    shown = ["withheld" if failed & {None, *RESTS_ON.get(one, ())} else one for one in verdict]
    dims, undecided = result["ceiling"].dims, np.where(np.equal(shown, "withheld"), "", undecided)
    return result.assign(
        predicts=predicts, verdict=(dims, shown), undecided=(dims, undecided)
    ).assign_attrs(thresholds=THRESHOLDS)


def _first_that_holds(otherwise: str, *rules: tuple[np.ndarray, str]) -> np.ndarray:
    return np.select([holds for holds, _ in rules], [word for _, word in rules], otherwise)
