"""`behaviour`: how well a judged label is predicted before the query, before the answer and after.

A linear probe of a linear map's output is a linear probe of its input, so a map can help only by
shrinking well. Even a map of shuffled answers shrinks, and so the real one must beat that too.
"""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr
from pydantic import Field

from core.numerics import ranking
from core.reads.behaviour.label_scores import (
    BEFORE_QUERY,
    INPUTS,
    LabelScores,
    affine_probe,
    label_scores,
)
from core.reads.behaviour.labels import (
    numeric_variables,
    offered_labels,
    scored_labels,
    split_half_ceiling,
    spread_gate,
)
from core.scoring.predictions import scored
from core.scoring.store_gates import fold_gates, repeated_queries
from core.study import arms
from core.study.folds import HELD_OUT
from core.study.gate import Gate
from core.study.intervals import Bootstrap, with_bounds
from core.study.settings import Arm, DrawSettings
from core.study.steps import TRAITS, Findings, Output, Task, read
from core.study.study import Study
from data import Refusal, Store

READOUTS = ("trait", "probe")
STAGES = ("before the query", "before the answer", "after the answer")
NEGLIGIBLE = 0.02
ENOUGH = 0.9  # of the score with all labels
LEAST_FOLDS_RESAMPLED = 5
BATCH_VALUES = 2**18


def _no_label(store: Store) -> str | None:
    if offered_labels(store):
        return None
    return f"behaviour needs a label, and {store.name} has none. `eps import labels` adds them."


def _traits_of(store: Store) -> list[str | None]:
    return [None, *map(str, store.labels("trait"))] if "traits" in store else []


class BehaviourSettings(DrawSettings):
    choices: ClassVar = {"label": offered_labels, "trait": _traits_of}

    label: str | None = Field(
        None, title="Label", description="A numeric or boolean row variable; NaN is not judged."
    )
    trait: str | None = Field(
        None, title="Trait", description="To project on. By default one named as the label is."
    )
    arm: Arm = Field("context", title="Input", description="The arm whose map and input are read.")

    def fitted_to(self, store: Store) -> Self:
        label, traits = self.label or next(iter(offered_labels(store)), ""), _traits_of(store)
        if label not in numeric_variables(store):
            fault = "holds text, not numbers" if label in store.row_variables else "is not there"
            raise Refusal(
                f"The label {label!r:.80} {fault}. Choose from: "
                f"{', '.join(offered_labels(store)) or 'none yet'}; `eps import labels` adds more."
            )
        if self.trait is not None and self.trait not in traits:
            known = ", ".join(map(str, traits[1:21])) or "none"
            raise Refusal(f"{store.name} has no trait {self.trait!r:.80}. It has: {known}.")
        if not arms.available(store, [self.arm]):
            needed = " and ".join(f"'{name}'" for name in arms.NEEDS[self.arm])
            raise Refusal(f"The {self.arm} arm needs {needed}. Add that to {store.name}.")
        trait = self.trait or (label if label in traits else None)
        return super().fitted_to(store).model_copy(update={"label": label, "trait": trait})


def label_hashes(study: Study, hash_of: Callable[..., Any]) -> dict[str, Any]:
    names = (study.settings.label, f"{study.settings.label}_halves")
    return {name: study.hash_of(name, hash_of) for name in names if name in study.store}


def _tasks(study: Study) -> list[Task]:
    return [scored.task(study.having(basis="ambient"), study.settings.arm, "ridge")]


def _seconds(study: Study) -> float:
    """Per fold, five decompositions and a dozen products over the rows."""
    rows, dim = study.store.n_rows, study.store.dim
    return study.settings.n_folds * (0.3 + 6e-10 * dim**3 + 2e-10 * rows * dim**2)


@read(
    "behaviour",
    question="behaviour",
    asks="How well can a judged label be predicted before the answer is written?",
    settings=BehaviourSettings,
    uses=TRAITS,
    lacking=_no_label,
    lacking_unless="label",
    also_keyed=label_hashes,
    builds_on=_tasks,
    seconds=_seconds,
    outputs={
        "spearman": Output("Spearman's ρ", "Held out, for each `readout` and `input`"),
        "auroc": Output("AUROC", "The same, of a 0/1 label only"),
        "average_precision": Output("Average precision", "The same, of a 0/1 label only"),
        "prevalence": Output("Share of positives", "A 0/1 label's average precision by chance"),
        "stage_spearman": Output(
            "Spearman's ρ of a probe", "From prefix end, from the arm's input and from the answer"
        ),
        "margin": Output("Gain over a shuffled map", "The probe's ρ, `mapped` less `shuffled-map`"),
        "gain": Output("Gain over the context", "The probe's ρ, `mapped` less `context`"),
        "verdict": Output(
            "Verdict",
            "`helps` if the intervals of `margin` and `gain` both lie above 0; `no help` if either "
            "lies below 0.02; else `inconclusive`",
        ),
        "budget_spearman": Output("Spearman's ρ of a probe", "Against the number of `labels`"),
        "labels_needed": Output(
            "Labels needed",
            "The fewest from which ρ stays at 90% of its last value; NaN unless that is clear of 0",
        ),
        "ceiling": Output("Ceiling", "From the agreement of repeated judgements; NaN without"),
        "n_judged": Output("Judged rows", "Those that are scored"),
        "row_label": Output(
            "Label", "Of each scored row, along `judged`, its position in the store"
        ),
        "row_score": Output("Held-out score", "Each readout's; a probe's is in the label's units"),
        "probe_weight": Output("Probe weight", "Of the arm's input, fitted on all judged fit rows"),
        "probe_bias": Output("Probe bias", "label = probe_weight · x + probe_bias"),
    },
)
def behaviour(study: Study) -> Findings:
    """Unjudged rows train the map, and never a probe. Whole states are read, whatever the basis."""
    study, settings = study.having(basis="ambient"), study.settings
    labels, _ = scored_labels(study)
    names, traits = study.traits
    trait = None if settings.trait is None else traits[:, list(names).index(settings.trait)]
    has_prefix = bool(arms.available(study.store, [BEFORE_QUERY]))
    scores = label_scores(study, settings.arm, labels, trait, has_prefix)
    bootstrap, gates = _bootstrap(study, scores.rows)
    result = _scored(scores, labels[scores.rows], bootstrap)
    result["ceiling"] = split_half_ceiling(study.store, settings.label, scores.rows)
    weight, result["probe_bias"] = affine_probe(study, settings.arm, labels, study.rows.fit)
    result["probe_weight"] = "dim", weight
    spread = spread_gate(study, labels, scores.rows)
    result["verdict"] = "withheld" if spread.status == "fail" else _verdict(result)
    gates += [*fold_gates(study), spread, *repeated_queries(study, settings.arm)]
    return result.assign_attrs(negligible=NEGLIGIBLE), gates


def _metrics(
    rankings: list[ranking.Ranking], label: np.ndarray, counts: np.ndarray, n_binary: int
) -> np.ndarray:
    """(resamples, rankings, 3): ρ of each, and AUROC and average precision of the first few."""
    found = np.full((len(counts), len(rankings) - 1, 3), np.nan)
    truth = rankings[-1].centred_ranks(counts)
    for at, order in enumerate(rankings[:-1]):
        ranks = order.centred_ranks(counts)
        # A constant score ranks nothing: it is at chance, and not undefined.
        found[:, at, 0] = np.nan_to_num(ranking.spearman(ranks, truth, counts))
        if at < n_binary:
            found[:, at, 1] = ranking.auroc(ranks, label == 1, counts)
            found[:, at, 2] = ranking.average_precision(order, label == 1, counts)
    return np.where(np.abs(counts * truth).sum(axis=1)[:, None, None] > 0, found, np.nan)


def _binary_metrics(label: np.ndarray, scores: Iterable[np.ndarray]) -> list[list[float]]:
    """AUROC and average precision. For resamples, scikit-learn would sort the rows each time."""
    from sklearn.metrics import average_precision_score, roc_auc_score  # slow to import

    return [[roc_auc_score(label, one), average_precision_score(label, one)] for one in scores]


def _scored(scores: LabelScores, label: np.ndarray, bootstrap: Bootstrap) -> xr.Dataset:
    by_row = {("trait", name): values for name, values in scores.trait.items()}
    by_row |= {("probe", name): values[-1] for name, values in scores.probe.items()}
    binary = bool(np.isin(label, (0, 1)).all())
    keys, rankings = list(by_row), [*map(ranking.Ranking, [*by_row.values(), label])]
    metrics = partial(_metrics, rankings, label, n_binary=len(keys) * binary)
    weights, step = bootstrap.row_weights(), max(1, BATCH_VALUES // len(label))
    samples = [metrics(np.ones((1, len(label))), n_binary=0)]
    if binary and np.ptp(label):
        samples[0][0, :, 1:] = _binary_metrics(label, by_row.values())
    while batch := list(islice(weights, step)):
        samples.append(metrics(np.array(batch)))
    every = np.concatenate(samples)  # the estimate, and then each resample

    def of(readout: str, name: str, metric: int = 0) -> np.ndarray:
        known = (readout, name) in keys
        return every[:, keys.index((readout, name)), metric] if known else every[:, 0, 0] * np.nan

    def estimate(name: str, dims: tuple[str, ...], values: Any) -> dict[str, Any]:
        values = np.moveaxis(np.array(values), -1, 0)
        bounds = with_bounds(dims, bootstrap.interval(values[1:]))
        return {name: (dims, values[0]), f"{name}_interval": bounds}

    variables: dict[str, Any] = {}
    for metric, name in enumerate(("spearman", "auroc", "average_precision")[: 3 if binary else 1]):
        values = [[of(readout, one, metric) for one in INPUTS] for readout in READOUTS]
        variables |= estimate(name, ("readout", "input"), values)
    stages = [of("probe", name) for name in (BEFORE_QUERY, "context", "answer")]
    variables |= estimate("stage_spearman", ("stage",), stages)
    for name, other in (("margin", "shuffled-map"), ("gain", "context")):
        variables |= estimate(name, (), of("probe", "mapped") - of("probe", other))
    unscored, order = label * np.nan, np.argsort(scores.rows)
    row_scores = np.array([[by_row.get((r, one), unscored) for one in INPUTS] for r in READOUTS])
    result = xr.Dataset(
        variables
        | ({"prevalence": label.mean()} if binary else {})
        | {
            "budget_spearman": (("input", "labels"), _budget_curves(scores, label)),
            "n_judged": len(label),
            "row_label": ("judged", label[order]),
            "row_score": (("readout", "input", "judged"), row_scores[..., order]),
        },
        {
            "readout": list(READOUTS),
            "input": list(INPUTS),
            "stage": list(STAGES),
            "labels": scores.budgets,
            "judged": scores.rows[order],
        },
    )
    return result.assign(labels_needed=_labels_needed(result))


def _budget_curves(scores: LabelScores, label: np.ndarray) -> np.ndarray:
    each = [one for name in INPUTS for one in scores.probe[name]]
    found = _metrics([*map(ranking.Ranking, [*each, label])], label, np.ones((1, len(label))), 0)
    return found[0, :, 0].reshape(len(INPUTS), -1)


def _labels_needed(result: xr.Dataset) -> xr.DataArray:
    curves = result["budget_spearman"]
    reached = (curves >= ENOUGH * curves.isel(labels=-1)).isel(labels=slice(None, None, -1))
    stays = reached.cumprod("labels").astype(bool)
    predicts = result["spearman_interval"].sel(readout="probe", bound="low", drop=True) > 0
    return reached["labels"].where(stays).min("labels").where(predicts)


def _verdict(result: xr.Dataset) -> str:
    low, high = np.stack([result["margin_interval"], result["gain_interval"]], axis=1)
    if (low > 0).all():
        return "helps"
    return "no help" if (high < NEGLIGIBLE).any() else "inconclusive"


def _bootstrap(study: Study, rows: np.ndarray) -> tuple[Bootstrap, list[Gate]]:
    """Labels often belong to whole datasets. Where those are the folds, they are what is resampled,
    unless they are too few to resample."""
    if study.settings.folds in HELD_OUT:
        return Bootstrap.over(study, rows), []
    folds = study.split.row_fold(study.store.n_rows)
    if (count := len(np.unique(folds[rows]))) >= LEAST_FOLDS_RESAMPLED:
        return Bootstrap.over(study, rows, {"fold": folds}), []
    sentence = (
        f"The intervals hold the {count} values of '{study.settings.folds}' fixed, and do not "
        f"cover a new one, which may score very differently. Covering one takes at least "
        f"{LEAST_FOLDS_RESAMPLED} values."
    )
    gate = Gate(
        "Held-out datasets", "caution", count, sentence, finding="Few datasets are held out"
    )
    return Bootstrap.over(study, rows), [gate]
