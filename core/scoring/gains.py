"""What a nonlinear rung gains over ridge, and whether it converged."""

from dataclasses import dataclass

import numpy as np

from core.fits.nonlinear.residuals import SAMPLED_INPUTS
from core.fits.nonlinear.rungs import fit_of, tuning_of, tuning_task
from core.fits.nonlinear.tuning import CURVED_RUNGS
from core.numerics.device import squared_norms
from core.numerics.massive import massive_scale
from core.scoring.predictions import ScoredRows, corrected, held_out, predicted
from core.scoring.scores import Errors, HeldOut
from core.study.gate import Gate, Remedy
from core.study.intervals import Bootstrap
from core.study.steps import Pieces, Task, shared_fit
from core.study.study import Study

# A smaller gain in R² is no finding, however narrow its interval.
LEAST_GAIN = 0.001
# A doubling of capacity that removes less than this share of ridge's error is no rise.
LEAST_RISE = 0.001
RUNG_NAMES = {"rff": "random features", "nystrom": "the kernel", "mlp": "the MLP"}


@dataclass(frozen=True)
class Gain:
    """One map's held-out R² less another's on the same rows, with its paired interval."""

    value: float
    interval: np.ndarray

    @classmethod
    def of(cls, study: Study, errors: Errors, baseline: Errors) -> "Gain":
        bootstrap = Bootstrap.over(study, study.split.scored)
        resampled = errors.resampled_r2(bootstrap) - baseline.resampled_r2(bootstrap)
        return cls(float(errors.r2 - baseline.r2), bootstrap.interval(resampled))

    @classmethod
    def unknown(cls) -> "Gain":
        return cls(np.nan, np.full(2, np.nan))

    @property
    def shown(self) -> bool:
        return bool(self.interval[0] > 0 and self.value >= LEAST_GAIN)


def chosen_rungs(study: Study, arm: str) -> list[str]:
    """Per fold, the rung that did best on the inner folds; `ridge` where none did better."""
    gains = tuning_of(study, arm)["inner_gain"]
    return [CURVED_RUNGS[int(fold.argmax())] if fold.max() > 0 else "ridge" for fold in gains]


def column_scale(study: Study) -> np.ndarray:
    """(d,) divisors that scale the answers' massive columns down; all 1 if there are none."""
    if study.settings.basis != "ambient":
        return np.ones(study.store.dim)
    rows = study.rng("massive columns").permutation(study.rows.fit)[:SAMPLED_INPUTS]
    return massive_scale(study.answers.take(rows))


def scaled_errors(held: HeldOut, scale: np.ndarray | None) -> Errors:
    """The errors with each answer column divided by its `scale`, if one is given."""
    if scale is None:
        return held.errors
    divisor = held.study.device.put(scale)
    return Errors(
        *held.per_row(
            lambda _, y, guess: (squared_norms((y - guess) / divisor), squared_norms(y / divisor))
        )
    )


def chosen_errors(study: Study, arm: str, scaled: bool = False) -> Errors:
    """The held-out errors of each fold's chosen rung."""
    fold_of = np.repeat(np.arange(len(study.split)), [len(test) for test in study.split.test])
    rung_of, sse = np.array(chosen_rungs(study, arm))[fold_of], np.empty(len(fold_of))
    for rung in np.unique(rung_of).tolist():
        errors = corrected_errors(study, arm, rung, scaled)
        sse[rung_of == rung] = errors.sse[rung_of == rung]
    return Errors(sse, errors.sst)


def _before_corrected(study: Study, arm: str, name: str, scaled: bool) -> list[Task]:
    fits = [] if name == "ridge" else [fit_of(name).task(study, arm)]
    return [*fits, predicted.task(study, arm, "ridge")]


@shared_fit("corrected errors", settings=ScoredRows, builds_on=_before_corrected)
def scored_correction(study: Study, arm: str, name: str, scaled: bool) -> Pieces:
    scale = column_scale(study) if scaled else None
    if scale is not None and not (scale > 1).any():
        errors = corrected_errors(study, arm, name)
    else:
        held = held_out(study, arm) if name == "ridge" else corrected(study, arm, name)
        errors = scaled_errors(held, scale)
    yield from vars(errors).items()


def corrected_errors(study: Study, arm: str, name: str, scaled: bool = False) -> Errors:
    """The held-out errors of `ridge`, or of ridge plus any of the arm's `corrections`; if `scaled`,
    with the answers' columns divided by their `column_scale`."""
    if not scaled and name in ("ridge", *CURVED_RUNGS):
        return held_out(study, arm, name).errors
    return Errors(**scored_correction(study, arm, name, scaled))


def still_rising(study: Study, arm: str) -> bool:
    """Whether more capacity or more training would raise the gain, under folds that hold out the
    arm's input: the last doubling of capacity added `LEAST_RISE` and two standard errors over
    folds, or the chosen rung's tuning was cut short in most of them."""
    found = tuning_of(study, arm)
    steps, folds = found["last_doubling"], np.arange(len(study.split))
    error = steps.std(ddof=1) / np.sqrt(len(steps)) if len(steps) > 1 else 0.0
    done = found["converged"][folds, found["inner_gain"].argmax(axis=1)]
    return bool(steps.mean() > max(LEAST_RISE, 2 * error) or done.mean() < 0.5)


def capacity_gate(study: Study, arm: str) -> Gate:
    """Says whether the gain on unseen inputs is only a lower bound. `study` holds those out."""
    found = tuning_of(study, arm)
    (_, landmarks, units), step = found["capacity"].max(axis=0), found["last_doubling"].mean()
    exact = bool(found["exact"].all())
    kernel = "the kernel is exact" if exact else f"the kernel has {landmarks:,} landmarks"
    sizes = f"The MLP has {units:,} units, and {kernel}."
    if not still_rising(study, arm):
        return Gate("Capacity", "pass", step, f"{sizes} The gain had stopped rising.", arm)
    more = {"mlp_width": min(4 * int(units), 2**15)}
    more |= {} if exact else {"landmarks": min(4 * int(landmarks), 2**17)}
    sentence = f"{sizes} The gain was still rising with capacity, so quote it as a lower bound."
    finding, remedy = "The gain is a lower bound", Remedy("Fit larger maps", more)
    return Gate("Capacity", "caution", step, sentence, arm, finding=finding, remedy=remedy)


def converged(studies: list[Study], arm: str, rung: str) -> bool:
    """Whether a curved rung converged in every fold of these studies."""
    found = (tuning_of(study, arm, rung == "mlp")["converged"] for study in studies)
    return all((one if rung == "mlp" else one[:, CURVED_RUNGS.index(rung)]).all() for one in found)


def convergence(studies: list[Study], arm: str, rungs: tuple[str, ...] = CURVED_RUNGS) -> Gate:
    tunable = all(tuning_of(study, arm, mlp_alone=True)["tunable"].all() for study in studies)
    unfinished = [RUNG_NAMES[rung] for rung in rungs if not converged(studies, arm, rung)]
    return convergence_gate(tunable, unfinished, arm)


def convergence_tasks(study: Study, arm: str, rungs: tuple[str, ...] = CURVED_RUNGS) -> list[Task]:
    kernels = [tuning_task(study, arm)] if set(rungs) - {"mlp"} else []
    return [tuning_task(study, arm, mlp_alone=True), *kernels]


def convergence_gate(tunable: bool, unfinished: list[str], arm: str | None = None) -> Gate:
    if not tunable:
        sentence = (
            "A fold has too few training groups for inner folds, so its nonlinear maps are "
            "untrained and equal ridge. Add groups, or raise n_folds."
        )
        return Gate("Convergence", "fail", None, sentence, arm, finding="Too few groups to tune on")
    if unfinished:
        sentence = (
            f"Not converged: {' and '.join(unfinished)}, whose inner-fold error was still falling "
            "at the last step or the last setting tried. Read that score as a lower bound."
        )
        finding = "Tuning was cut short"
        return Gate("Convergence", "caution", len(unfinished), sentence, arm, finding=finding)
    sentence = "Tuning ended where the inner-fold error stopped falling."
    return Gate("Convergence", "pass", 0, sentence, arm)
