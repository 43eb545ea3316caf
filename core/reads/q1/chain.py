"""`chain`: whether prefix end lacks what the mean context knows, or holds it nonlinearly."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from core.fits.linear.answer_components import components_task
from core.fits.linear.ridge_fits import answer_bases, answer_basis, best_penalty
from core.fits.nonlinear.residuals import Encoder, Regression, Residuals
from core.fits.nonlinear.rungs import Correction
from core.fits.nonlinear.tuning import Tuner
from core.numerics.device import Array, squared_norms, to_numpy
from core.numerics.linear.ridge import ridge_from_distinct
from core.numerics.massive import massive_scale
from core.numerics.ratios import ratio
from core.reads.q1.prefix_means import (
    PrefixMeans,
    by_prefix,
    lasting_squares,
    one_row_each,
    prefix_folds,
    query_halves,
)
from core.reads.q1.read_out_limits import KERNELS, LeastSquares
from core.scoring import gains
from core.scoring.costs import rung_seconds
from core.scoring.crossing import ENOUGH_GROUPS, left_out_gate
from core.scoring.map_gates import distinct_inputs
from core.scoring.scores import r_squared, rounding_variance
from core.scoring.store_gates import fold_gates
from core.study.arms import Inputs
from core.study.folds import HELD_OUT, oversized
from core.study.gate import Gate, certified
from core.study.intervals import Bootstrap, with_bounds
from core.study.settings import DrawSettings
from core.study.steps import Findings, Output, Task, read
from core.study.study import Study
from data import Refusal

PATHS = ("direct", "linear_chain", "nonlinear_chain", "averaged")
STAGES = ("linear", "nonlinear")
TARGETS = ("answer", "context", "predicted")
THRESHOLDS = {
    "least_deficit": 0.05,
    "readout_share": 0.5,
    "state_share": 0.2,
    "most_missed": 0.1,
    "most_quadratic": 0.75,
    "most_curved": 0.2,
    "most_saturating": 0.05,
}
# A linear read-out explains this much of a step in a normal variable, and more of a softer one.
LINEAR_SHARE_OF_STEP = 2 / np.pi
# A prefix end this many times as far from the centre as is typical is a start token's state.
OUTLYING = 10
# Least squares takes at most this many prefixes more than there are dimensions.
MOST_SPARE_PREFIXES = 2048
OUTPUTS = {
    "r2": Output(
        "Held-out R²", "Of the lasting part of a prefix's mean answer, each prefix counting once"
    ),
    "r2_context": Output("R² of the first stage", "Of the lasting part of the mean context"),
    "r2_copy": Output(
        "R² of an exact copy",
        "What `direct` scores if the lasting answer is prefix end itself, with the real noise",
    ),
    "r2_same_queries": Output(
        "R² on the same queries",
        "`averaged`, scored on plain means. It is flattered by the queries that they share",
    ),
    "lasting_share": Output(
        "Lasting share", "Of the variance of the mean answers; the rest is sampling noise"
    ),
    "deficit": Output("Deficit", "`averaged` less `direct`"),
    "closed": Output("Gain of the nonlinear chain", "Over the better of the two linear paths"),
    "share_closed": Output("Share closed", "`closed` over `deficit`, if that is at least 0.05"),
    "readout_margin": Output("Margin for readout", "`closed` less half of `deficit`"),
    "state_margin": Output("Margin for state", "A fifth of `deficit` less `closed`"),
    "linear_limit": Output(
        "R² with unlimited prefixes",
        "Of the best linear read-out of prefix end: for the answer, for the mean context, and for "
        "what that predicts. NaN unless prefixes outnumber dimensions",
    ),
    "lasting_deficit": Output(
        "Deficit with unlimited prefixes", "`averaged` less the answer's `linear_limit`"
    ),
    "saturation_margin": Output(
        "Deficit beyond any saturation",
        "`averaged` less π/2 times the answer's `linear_limit`: the most that a read-out like tanh "
        "could then explain",
    ),
    "polynomial_share": Output(
        "Polynomial share",
        "Of what the mean context predicts and no linear read-out can, the share that is a "
        "polynomial of prefix end, or a sum of curves of its single columns or top components",
    ),
    "n_prefixes": Output("Prefixes scored", "Those that met queries of both halves"),
    "verdict": Output("Verdict", "`readout`, `none`, `state`, `inconclusive` or `withheld`"),
    "undecided": Output("What would decide it", "For an inconclusive verdict; else empty"),
}


def _tasks(study: Study) -> list[Task]:
    reduced = study.settings.basis != "ambient" and study.settings.folds in HELD_OUT
    return [
        components_task(study.having(folds="prefix"), whole) for whole in (False, True)
    ] * reduced


@read(
    "chain",
    question="q1",
    asks="Is what prefix end misses absent from it, or only unreadable by a linear map?",
    settings=DrawSettings,
    version=6,
    needs=("prefix_id", "prefix_end"),
    outputs=OUTPUTS,
    builds_on=_tasks,
    seconds=lambda study: 2 * rung_seconds(study, "prefix_end"),
)
def chain(asked: Study) -> Findings:
    """Paths to a prefix's mean answer: from prefix end e; from e by way of the mean context v̄, with
    a linear or a nonlinear first stage; and from v̄ itself."""
    study = by_prefix(asked)
    left_out = _unlike_the_others(study)
    twins = _twins(study, left_out)
    paths = Paths(study, np.union1d(left_out, twins))
    folds, weight = [], np.zeros(())
    answer_bases(study)  # first, so that their fit has every BLAS thread
    for found, second in study.map(paths.of_fold, np.unique(paths.fold).tolist()):
        folds.append(found)
        weight = weight + second
    squares = {name: np.concatenate([one[name] for one in folds]) for name in folds[0]}
    result = _summary(paths, squares, paths.contexts.halves @ weight.T)
    unconverged = [] if squares["converged"].all() else ["the nonlinear first stage"]
    gates = [
        *fold_gates(study),
        *prefix_folds(asked, study),
        *left_out_gate(study, left_out, "the fits and scores"),
        *_twins_gate(twins),
        replace(distinct_inputs(study, "prefix_end"), arm=None),
        gains.convergence_gate(bool(squares["tunable"].all()), unconverged),
    ]
    verdict, undecided = _verdict(result) if certified(result, gates) else ("withheld", "")
    return result.assign(verdict=verdict, undecided=undecided).assign_attrs(THRESHOLDS), gates


def _unlike_the_others(study: Study) -> np.ndarray:
    """The prefix groups that are too large to hold out, or whose prefix end is outlying. Each
    prefix counts once here, so one such, as the empty prefix is, would set every penalty."""
    fit, prefix = study.rows.fit, study.rows.prefix
    rows = one_row_each(study, fit)
    ends = to_numpy(study.inputs("prefix_end").take(rows))
    distance = np.sqrt(squared_norms(ends - np.median(ends, axis=0)))
    far = distance > OUTLYING * (np.median(distance) or np.inf)
    large = fit[oversized(prefix[fit], study.settings.n_folds)]
    return np.union1d(prefix[rows[far]], np.setdiff1d(prefix[large], prefix[study.split.scored]))


def _twins(study: Study, left_out: np.ndarray) -> np.ndarray:
    """All but one prefix group of each set of near-duplicates. They share what prefix end lacks,
    so a fit could recall it from one for another."""
    rows = one_row_each(study, study.rows.fit)
    rows = rows[~np.isin(study.rows.prefix[rows], left_out)]
    first = np.unique(study.similar("prefix")[rows], return_index=True)[1]
    return np.delete(study.rows.prefix[rows], first)


def _twins_gate(twins: np.ndarray) -> list[Gate]:
    if not len(twins):
        return []
    sentence = (
        f"One prefix stands for each set of near-duplicates, so {len(twins):,} are left out of the "
        "fits and scores. Add prefixes that differ more."
    )
    finding = "Near-duplicate prefixes are left out"
    return [Gate("Distinct prefixes", "caution", len(twins), sentence, finding=finding)]


class Paths:
    """The chain's data. `scored` has a store row for each scored prefix, by rising `fold`."""

    def __init__(self, study: Study, left_out: np.ndarray) -> None:
        prefix = study.rows.prefix
        usable = np.setdiff1d(np.intersect1d(*(prefix[h] for h in query_halves(study))), left_out)
        tests = (test[np.isin(prefix[test], usable)] for test in study.split.test)
        self.scored = np.concatenate([one_row_each(study, test) for test in tests])
        if len(self.scored) < 3:
            raise Refusal(
                "The chain needs held-out prefixes that met two queries or more, and has "
                f"{len(self.scored)}. Add queries to each prefix, or loosen the filter."
            )
        self.study, self.left_out, self.ends = study, left_out, study.inputs("prefix_end")
        self.fold = study.split.row_fold(len(prefix))[self.scored]
        self.contexts, self.answers = (
            PrefixMeans.of(study, states, self.scored) for states in (study.contexts, study.answers)
        )
        self.copies = self.answers.as_copy_of(study, self.ends, self.scored)

    def of_fold(self, fold: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """For each R², a row per prefix that this fold scores: its squared errors, and last its
        squared deviation. Also the weights (d, d) of the map from v̄."""
        study, here, ends = self.study, self.fold == fold, self.ends
        train, basis = one_row_each(study, study.split.train[fold]), answer_basis(study, fold)
        train = train[~np.isin(study.rows.prefix[train], self.left_out)]
        direct = self._regression(ends, self.answers.whole, train, basis).fit
        second = self._regression(self.contexts.whole, self.answers.whole, train, basis).fit
        copy = self._regression(ends, self.copies.whole, train).fit
        first = self._regression(ends, self.contexts.whole, train)
        problem = Residuals(study, first, Encoder.of(study, [(ends, first.fit)], train))
        tuned = Tuner(problem, problem.answers).best()

        def squares(
            means: PrefixMeans, truth: np.ndarray, guesses: list[Array], within: Array | None = None
        ) -> np.ndarray:
            errors = [truth - to_numpy(one) for one in (*guesses, means.halves.mean(axis=(0, 1)))]
            errors = errors if within is None else [one @ to_numpy(within) for one in errors]
            return np.column_stack([lasting_squares(one) for one in errors])

        end, context, answer = (
            table.take(self.scored[here])
            for table in (ends, self.contexts.whole, self.answers.whole)
        )
        stages = [first.fit(end), first.fit(end) + Correction.of(problem, tuned.networks)(end)]
        contexts = self.contexts.halves[:, here]
        averaged = np.stack([to_numpy(second(study.device.put(half))) for half in contexts])
        paths = [direct(end), *map(second, stages), averaged]
        plain = np.stack([to_numpy(answer)] * 2)
        found = {
            "answer": squares(self.answers, self.answers.halves[:, here], paths, basis),
            "context": squares(self.contexts, contexts, stages),
            "plain": squares(self.answers, plain, [second(context)], basis),
            "copy": squares(self.copies, self.copies.halves[:, here], [copy(end)]),
            "tunable": np.array([bool(problem.held)]),
            "converged": np.array([tuned.converged]),
        }
        return found, to_numpy(second.weight)

    def _regression(
        self, inputs: Inputs, targets: Inputs, train: np.ndarray, basis: Array | None = None
    ) -> Regression:
        """Ridge between prefix means, in which each prefix counts once."""
        fit = ridge_from_distinct(inputs.take(train), np.ones(len(train)), targets.take(train))
        penalty = self.study.settings.penalty
        if penalty == "chosen":
            penalty = best_penalty(self.study, fit, inputs, train, basis, targets).penalty
        return Regression(inputs, targets, train, fit.at(penalty))


def _rounding(study: Study, name: str) -> float:
    """The squared norm that storing a state can add to a difference of its means."""
    states = study.contexts if name == "context" else study.answers
    total = sum(squared_norms(block).sum() for _, block in states.blocks(study.rows.fit))
    return study.store.dim * rounding_variance(study, name, total / len(study.rows.fit))


def _summary(paths: Paths, squares: dict[str, np.ndarray], predicted: np.ndarray) -> xr.Dataset:
    """Every score has its value first and then its resamples, so that differences are paired.
    `predicted` are the two measurements of what the mean context predicts, up to a factor."""
    study, bootstrap = paths.study, Bootstrap.over(paths.study, paths.scored)

    def summed(values: np.ndarray) -> np.ndarray:
        return np.vstack([values.sum(axis=0), bootstrap.sums(values)])

    def varies(target: str, name: str) -> bool:
        """Whether the prefixes' means are shown to have a lasting part."""
        least = bootstrap.interval(bootstrap.sums(squares[target][:, -1]))[0]
        return bool(least / len(paths.scored) > _rounding(study, name))

    def r2_of(target: str, defined: bool) -> np.ndarray:
        sums = summed(squares[target])
        return r_squared(sums[:, :-1], sums[:, -1:] * defined)

    answers_vary, contexts_vary = (
        varies("answer", study.settings.target),
        varies("context", "context"),
    )
    r2 = r2_of("answer", answers_vary)
    limits, shares, share_bounds = _limits(paths, predicted, summed)
    limits = np.where([answers_vary, contexts_vary, answers_vary and contexts_vary], limits, np.nan)
    direct, linear, nonlinear, averaged = r2.T
    deficit, closed = averaged - direct, nonlinear - np.maximum(direct, linear)
    scores: dict[str, tuple[tuple[str, ...], np.ndarray]] = {
        "r2": (("path",), r2),
        "r2_context": (("stage",), r2_of("context", contexts_vary)),
        "r2_copy": ((), r2_of("copy", answers_vary)[:, 0]),
        "linear_limit": (("target",), limits),
        "deficit": ((), deficit),
        "closed": ((), closed),
        "share_closed": ((), ratio(closed, deficit * (deficit[0] >= THRESHOLDS["least_deficit"]))),
        "readout_margin": ((), closed - THRESHOLDS["readout_share"] * deficit),
        "state_margin": ((), THRESHOLDS["state_share"] * deficit - closed),
        "lasting_deficit": ((), averaged - limits[:, 0]),
        "saturation_margin": ((), averaged - limits[:, 0] / LINEAR_SHARE_OF_STEP),
    }
    lasting, plain = (squares[name].sum(axis=0) for name in ("answer", "plain"))
    variables: dict[str, Any] = {
        "r2_same_queries": r_squared(plain[0], plain[1] * answers_vary),
        "lasting_share": ratio(lasting[-1] * answers_vary, plain[1]).clip(0, 1),
        "polynomial_share": ("kernel", shares),
        "polynomial_share_interval": with_bounds("kernel", share_bounds),
        "n_prefixes": len(paths.scored),
    }
    for name, (dims, values) in scores.items():
        variables[name] = (dims, values[0])
        variables[f"{name}_interval"] = with_bounds(dims, bootstrap.interval(values[1:]))
    names = {"path": PATHS, "stage": STAGES, "target": TARGETS, "kernel": KERNELS}
    return xr.Dataset(variables, {dim: list(labels) for dim, labels in names.items()})


def _limits(
    paths: Paths, predicted: np.ndarray, summed: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`linear_limit` (1 + resamples, targets), and `polynomial_share` with its bounds."""
    study, n, basis = paths.study, len(paths.scored), answer_basis(paths.study, 0, whole=True)
    some = study.rng("limits").permutation(n)[: study.store.dim + MOST_SPARE_PREFIXES]
    fit = LeastSquares(to_numpy(paths.ends.take(paths.scored[some])).astype(np.float64))
    answers = paths.answers.halves
    if basis is not None:
        answers, predicted = (one @ to_numpy(basis) for one in (answers, predicted))
    limits, parts = [], np.zeros((n, 4))
    for halves in (answers, paths.contexts.halves, predicted):
        parts[some] = fit.parts(halves[:, some])
        limits.append(fit.adjusted_r2(summed(parts)))
    # A few massive columns would leave the search for a curve with the power of those few.
    evened = predicted[:, some] / massive_scale(predicted.mean(axis=0))
    return np.column_stack(limits), *fit.polynomial_shares(evened)


def _verdict(result: xr.Dataset) -> tuple[str, str]:
    """The verdict and, if it is inconclusive, what would decide it."""

    def low(name: str) -> np.ndarray:
        return result[f"{name}_interval"].values[..., 0]

    def is_shown(deficit: str) -> bool:
        return bool(result[deficit] >= THRESHOLDS["least_deficit"] and low(deficit) > 0)

    if result["r2"].isnull().all():
        return "inconclusive", "prefixes whose mean answers differ by more than sampling noise"
    if result["n_prefixes"] < ENOUGH_GROUPS:
        return "inconclusive", "more prefixes"
    if is_shown("deficit") and low("readout_margin") > 0:
        return "readout", ""
    nearly_all = 1 - THRESHOLDS["most_missed"]
    answer, context, predicted = low("linear_limit") > nearly_all
    if low("r2")[0] > nearly_all or answer or (context and predicted):
        return "none", ""
    if result["linear_limit"].isnull().all():
        return "inconclusive", "more prefixes than prefix end has dimensions"
    sizeable = result["polynomial_share"].values > THRESHOLDS["most_missed"]
    if (sizeable & (low("polynomial_share") > 0)).any():
        return "inconclusive", "more prefixes, to learn a curve that prefix end hints at"
    high = result["polynomial_share_interval"].sel(bound="high")
    no_cubic = high.sel(kernel="cubic") < THRESHOLDS["most_saturating"]
    # Of what a slowly waving curve leaves, about a fifth or more is quadratic or cubic.
    absent = (
        is_shown("lasting_deficit")
        and (low("saturation_margin") > 0 or no_cubic)
        and high.sel(kernel="any quadratic") < THRESHOLDS["most_quadratic"]
        and (high.sel(kernel=["quadratic", "cubic"]) < THRESHOLDS["most_curved"]).all()
    )
    if absent and is_shown("deficit") and low("state_margin") > 0:
        return "state", ""
    return "inconclusive", "more prefixes, or more queries for each"
