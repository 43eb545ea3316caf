"""`joint-marginal`: whether the prefix's map is the same with the query in the fit as without."""

from typing import Any

import numpy as np
import xarray as xr

from core.fits.linear.answer_components import components_task, top_components
from core.fits.linear.ridge_fits import block_overlap, fitted_ridge, whole_fit
from core.numerics.device import Array
from core.numerics.linear.ridge import Ridge, ridge_side_by_side
from core.numerics.ratios import ratio
from core.operators.column_scales import scales_of, scales_task
from core.reads.q1.confounding import confounding
from core.reads.q1.prefix_means import by_prefix, prefix_folds
from core.scoring.agreement import (
    central_range,
    cosine,
    cosine_of,
    half_fits,
    row_products,
    shuffled_cosines,
)
from core.scoring.map_gates import map_gates, operator_tasks
from core.scoring.nulls import p_value
from core.scoring.predictions import scored
from core.study.arms import NEEDS
from core.study.folds import HELD_OUT
from core.study.gate import Gate, certified
from core.study.groups import occurring, pair_codes
from core.study.intervals import with_bounds
from core.study.settings import STITCH, DrawSettings
from core.study.steps import TRAITS, Findings, Output, Task, read
from core.study.study import Study

THRESHOLDS = {"least_borrowed": 0.1, "most_borrowed": 0.2, "most_imbalance": 0.25}
MOST_COMPONENTS = 32
MEASURES = {
    "cosine": Output("Cosine", "Of the joint and the marginal operator"),
    "difference": Output("Relative difference", "‖joint - marginal‖ over ‖marginal‖"),
    "size_ratio": Output("Size ratio", "‖joint‖ over ‖marginal‖"),
    "ceiling": Output(
        "Split-half ceiling", "The cosine of the prefix-end maps of two halves of the prefixes"
    ),
}
OUTPUTS = {
    "borrowed": Output(
        "Share borrowed from the queries",
        "Of what prefix end predicts for new prefixes, the share that is the effect of the "
        "queries that they met. 0 if queries are dealt at random; below 0 if they mask the prefix",
    ),
    "imbalance": Output(
        "Imbalance of the queries",
        "The variance of the queries' effects between prefixes, beyond that of random dealing, "
        "over the variance that prefix end predicts. It bounds any confounding",
    ),
    "verdict": Output("Verdict", "`confounded`, `coincide`, `inconclusive` or `withheld`"),
    "undecided": Output("What would decide it", "For an inconclusive verdict; else empty"),
    **MEASURES,
    "ceiling_split": Output("Ceiling of one split", "Of each of 3 splits, or 1 when quick"),
    "floor": Output(
        "Shuffled floor",
        "The mean cosine with maps refitted to answers shuffled by prefix, on 32 random answer "
        "directions. Its interval is their central 95%",
    ),
    "p_value": Output("p-value", "Of `cosine` against those refits"),
    **{
        f"{dim}_{name}": Output(output.long_name, f"`{name}` of what is read for each {which}")
        for dim, which in (("component", "of the top 32 answer components"), ("trait", "trait"))
        for name, output in MEASURES.items()
    },
    "query_cosine": Output("Cosine of the query's maps", "B against the bare-query map"),
    "prefix_penalty": Output("Prefix penalty", "That of the prefix-end arm"),
    "query_penalty": Output("Query penalty", "That of the bare-query arm"),
}


def _of_prefix_end(study: Study) -> Study:
    return study.having(arms=("prefix_end",))


def _tasks(study: Study) -> list[Task]:
    own = [fitted_ridge.task(study, "bare_query", True), components_task(study, whole=True)]
    own.append(scales_task(study))
    held = [scored.task(study.having(folds="prefix"), "prefix_end", "ridge")]
    return [
        *operator_tasks(_of_prefix_end(study)),
        *own,
        *held * (study.settings.folds in HELD_OUT),
    ]


@read(
    "joint-marginal",
    question="q1",
    asks="Is the prefix's effect the same once the query is accounted for?",
    settings=DrawSettings,
    needs=NEEDS[STITCH],
    uses=TRAITS,
    version=4,
    outputs=OUTPUTS,
    builds_on=_tasks,
)
def joint_marginal(study: Study) -> Findings:
    """Compares A in answer = A prefix end + B bare query with the prefix-end map alone. They differ
    by B times the regression of the queries on the prefixes, which the verdict measures."""
    prefix, query = whole_fit(study, "prefix_end"), whole_fit(study, "bare_query")
    overlap = block_overlap(study, prefix, query, study.rows.fit)
    stitched, dim = ridge_side_by_side(prefix, query, overlap).weight, study.store.dim
    joint, marginal = stitched[:, :dim], prefix.weight
    directions = _written_directions(study)
    whole = _products(joint, marginal, directions)
    halves = [
        _products(first.weight, second.weight, directions)
        for first, second in half_fits(study, "prefix_end")
    ]
    null = shuffled_cosines(study, "prefix_end", joint)
    result = xr.Dataset(
        {
            **_compared(whole, halves),
            "ceiling_split": ("split", [cosine_of(half[""]) for half in halves]),
            "floor": null.mean(),
            "floor_interval": with_bounds((), central_range(null)),
            "p_value": p_value(cosine_of(whole[""]), null),
            "query_cosine": cosine(stitched[:, dim:], query.weight),
            "prefix_penalty": prefix.penalty,
            "query_penalty": query.penalty,
        },
        {"component": np.arange(1, directions["component"].shape[1] + 1)},
    )
    if "trait" in directions:
        result = result.assign_coords(trait=study.traits[0])
    held = by_prefix(study)
    shares, scaling = _deciding_shares(study, held, query)
    result = result.assign(shares)
    gates = [*map_gates(_of_prefix_end(study)), *prefix_folds(study, held), *scaling]
    verdict, undecided = _verdict(study, result) if certified(result, gates) else ("withheld", "")
    result = result.assign(verdict=verdict, undecided=undecided)
    return result.assign_attrs(thresholds=THRESHOLDS), gates


def _deciding_shares(study: Study, held: Study, query: Ridge) -> tuple[xr.Dataset, list[Gate]]:
    """With massive columns, the shares rest on two or three numbers a row. If they are then small
    but undecided, they are taken again with those columns scaled down, and a gate says so."""
    plain = xr.Dataset(confounding(held, query, np.ones(study.store.dim)))
    borrowed, (low, high) = plain["borrowed"].item(), plain["borrowed_interval"].values
    divisors = scales_of(study).answers
    undecided = _verdict(study, plain)[0] == "inconclusive"
    if not (undecided and abs(borrowed) < THRESHOLDS["most_borrowed"] and (divisors > 1).any()):
        return plain, []
    sentence = (
        "The borrowed share and the imbalance are taken with the answers' massive columns scaled "
        f"down. As stored, the borrowed share is {borrowed:.2f} ({low:.2f} to {high:.2f})."
    )
    finding = "Massive columns are scaled down"
    gate = Gate("Massive columns", "caution", borrowed, sentence, finding=finding)
    return xr.Dataset(confounding(held, query, divisors)), [gate]


def _written_directions(study: Study) -> dict[str, Array]:
    """By dimension, the unit answer directions (d, k) along which the maps are compared."""
    directions = {"component": top_components(study, MOST_COMPONENTS)}
    # Within a basis, a trait is not itself.
    if "traits" in study.store and study.settings.basis == "ambient":
        directions["trait"] = study.device.put(study.traits[1])
    return directions


def _products(first: Array, second: Array, directions: dict[str, Array]) -> dict[str, np.ndarray]:
    """`row_products` of what two maps read for each direction and, under "", of the whole maps."""
    along = {dim: row_products(u.T @ first, u.T @ second) for dim, u in directions.items()}
    return {"": row_products(first, second).sum(axis=1), **along}


def _compared(whole: dict[str, np.ndarray], halves: list[dict[str, np.ndarray]]) -> dict[str, Any]:
    variables = {}
    for dim, products in whole.items():
        both, joint, marginal = products
        measures = {
            "cosine": cosine_of(products),
            "difference": np.sqrt(ratio((joint + marginal - 2 * both).clip(0), marginal)),
            "size_ratio": np.sqrt(ratio(joint, marginal)),
            "ceiling": np.mean([cosine_of(half[dim]) for half in halves], axis=0),
        }
        for name, values in measures.items():
            variables[f"{dim}_{name}" if dim else name] = (dim or (), values)
    return variables


def _verdict(study: Study, result: xr.Dataset) -> tuple[str, str]:
    """The verdict and, if it is inconclusive, what would decide it."""
    low, high = result["borrowed_interval"].values
    if max(low, -high) > THRESHOLDS["least_borrowed"]:
        return "confounded", ""
    fit, prefix = study.rows.fit, study.rows.prefix
    within = len(occurring(pair_codes(prefix[fit], study.rows.groups("query")[fit])))
    if within - len(occurring(prefix[fit])) < len(whole_fit(study, "bare_query").spectrum):
        return "inconclusive", "more queries for each prefix"
    balanced = result["imbalance_interval"].values[1] < THRESHOLDS["most_imbalance"]
    if balanced and max(high, -low) < THRESHOLDS["most_borrowed"]:
        return "coincide", ""
    return "inconclusive", "more prefixes, or more queries that they all share"
