"""`dependence`: whether anything that a linear map misses still depends on the input."""

import numpy as np
import xarray as xr

from core.fits.linear.answer_components import components_task
from core.fits.linear.ridge_fits import answer_basis
from core.numerics.device import Array
from core.numerics.massive import massive_scale
from core.numerics.nonlinear.dependence import (
    Projection,
    distances,
    gaussian_kernel,
    hollow_kernels,
    plain_dependence,
    principal_scores,
    wild_bootstrap,
)
from core.numerics.ratios import ratio
from core.reads.q6.distinct_rows import distinct_rows
from core.scoring.map_gates import SIGNIFICANCE
from core.scoring.nulls import holm, p_value
from core.study.gate import Gate, Remedy, Status
from core.study.settings import ArmDrawSettings
from core.study.states import memory_budget
from core.study.steps import Findings, Output, Task, read
from core.study.study import Study
from data import Refusal

TESTS = ("hsic", "dcor")
LEAST_FREEDOM = 20
# The test holds n x n matrices. Wide inputs get more rows, so that they can be used whole.
ROW_LIMITS = (4000, 8192)
ROWS_PER_DIMENSION = 2.25
QUICK_ROWS = 1500
BYTES_PER_PAIR = 12 * 8
FLOAT64_FLOPS = 8e10
DIRECTIONS = "Input directions tested"
OUTPUTS = {
    "p_value": Output("p", "Of each test, unadjusted"),
    "p_holm": Output("Adjusted p", "By Holm's method, over all arms and tests"),
    "verdict": Output(
        "Verdict", "`nonlinear`, `none found`, `inconclusive`, `withheld` or `not applicable`"
    ),
    "statistic": Output("Statistic", "Σ Aᵢⱼ rᵢ·rⱼ / n²"),
    "null": Output("Null", "The statistic under each draw of signs"),
    "z_score": Output("Dependence", "The statistic in deviations of the null"),
    "hsic": Output("Plain HSIC", "tr(KHLH)/n², between input and residuals"),
    "hsic_normalised": Output("Normalised HSIC", "From 0 to 1, and above 0 without dependence"),
    "dcor": Output("Distance correlation", "From 0 to 1, and above 0 without dependence"),
    "p_control": Output(
        "p of the control", "Where the input is cut: with the dropped components as the answer"
    ),
    "n_rows": Output("Inputs tested", "Distinct inputs in the test"),
    "n_available": Output("Inputs available", "Distinct inputs before any subset was taken"),
    "n_components": Output("Directions tested", "Of the input"),
    "input_rank": Output("Rank of the input", "Among the tested rows"),
    "residual_df": Output("Residual degrees of freedom", "What the linear fit leaves"),
}


def most_rows(study: Study) -> int:
    if study.settings.quick:
        return QUICK_ROWS
    return int(np.clip(ROWS_PER_DIMENSION * study.store.dim, *ROW_LIMITS))


def _seconds(study: Study) -> float:
    store, basis = study.store, study.settings.basis
    n = min(store.n_rows, most_rows(study))
    inputs, answers = min(store.dim, n / 2), store.dim if basis == "ambient" else basis
    flops = n**2 * (n + 24 * inputs + 4 * min(answers, store.dim)) + 20 * min(n, store.dim) ** 3
    return 1 + flops / FLOAT64_FLOPS + 2e-7 * n**2 + 5e-8 * store.n_rows * store.dim


def _tasks(study: Study) -> list[Task]:
    reduced = study.settings.basis != "ambient"
    return [components_task(study, whole=True)] if reduced else []


@read(
    "dependence",
    question="q6",
    asks="Is there any structure that a linear map misses?",
    settings=ArmDrawSettings,
    version=4,
    outputs=OUTPUTS,
    builds_on=_tasks,
    seconds=_seconds,
)
def dependence(study: Study) -> Findings:
    """Per arm, two kernel tests of whether the least-squares residuals depend on the input."""
    per_arm = [_of_arm(study, arm) for arm in study.each(study.arms)]
    result = xr.concat(per_arm, "arm", data_vars="all").assign_coords(
        arm=list(study.arms), test=list(TESTS)
    )
    result["p_holm"] = result["p_value"].copy(data=holm(result["p_value"].values))
    least_p = int(result["p_value"].count()) / (1 + study.settings.draws)
    result["verdict"] = ("arm", [_verdict(result.sel(arm=arm), least_p) for arm in study.arms])
    result.attrs |= {"significance": SIGNIFICANCE, "least_freedom": LEAST_FREEDOM}
    gates = [
        gate(result.sel(arm=arm), arm)
        for arm in study.arms
        for gate in (_applicable, _all_directions, _all_rows)
    ]
    return result, [*gates, _resolution(least_p)]


def _of_arm(study: Study, arm: str) -> xr.Dataset:
    device, sample = study.device.at("float64"), distinct_rows(study, arm, most_rows(study))
    n, y = len(sample.x), device.put(sample.y)
    # Fewer rows would be another result, so the budget cannot choose their number.
    if n > ROW_LIMITS[0] and BYTES_PER_PAIR * n**2 > memory_budget():
        raise Refusal(
            f"Testing {n:,} rows takes {BYTES_PER_PAIR * n**2 / 1e9:.1f} GB, which is over the "
            "memory budget. Raise EPS_MEMORY_GB, or set quick."
        )
    if (basis := answer_basis(study, 0, whole=True)) is not None:
        y = y @ device.put(basis)
    else:
        y = y / device.put(massive_scale(y))
    scores = principal_scores(device.put(sample.x))
    used, dropped = scores[:, : n // 2], scores[:, n // 2 :]
    projection = Projection.off(used, sample.factors)
    # Per test, the statistic and then its null draws: of the answers, and of the dropped input.
    found, control = np.full((2, len(TESTS), 1 + study.settings.draws), np.nan)
    plain = np.full((len(TESTS), 2), np.nan)
    if projection.freedom >= LEAST_FREEDOM:
        residuals, kernels = projection.residuals(y), _kernels(used)
        plain[:] = list(map(plain_dependence, kernels, _kernels(residuals)))
        signs = study.rng("signs", arm).choice([-1.0, 1.0], (n, study.settings.draws))
        for test, hollow in enumerate(study.each(hollow_kernels(projection, kernels))):
            found[test] = wild_bootstrap(projection, hollow, residuals, signs)
            if dropped.shape[1]:
                control[test] = wild_bootstrap(projection, hollow, projection @ dropped, signs)
    spread = found[:, 1:].std(axis=1)
    return xr.Dataset(
        {
            "p_value": ("test", _p_values(found)),
            "p_control": ("test", _p_values(control)),
            "statistic": ("test", found[:, 0]),
            "null": (("test", "draw"), found[:, 1:]),
            # The null's mean is 0, since the kernel has no diagonal.
            "z_score": ("test", ratio(found[:, 0], spread)),
            "hsic": plain[0, 0],
            "hsic_normalised": plain[0, 1],
            "dcor": plain[1, 1],
            "n_rows": n,
            "n_available": sample.available,
            "n_components": used.shape[1],
            "input_rank": scores.shape[1],
            "residual_df": projection.freedom,
        }
    )


def _p_values(statistics: np.ndarray) -> np.ndarray:
    p = p_value(statistics[:, 0], statistics[:, 1:].T)
    return np.where(np.isfinite(statistics).all(axis=1), p, np.nan)


def _kernels(points: Array) -> list[Array]:
    apart = distances(points)
    return [gaussian_kernel(apart), -apart]


def _rejects(p_values: xr.DataArray) -> bool:
    return bool((p_values <= SIGNIFICANCE).any())


def _verdict(found: xr.Dataset, least_p: float) -> str:
    if not found["p_value"].count():
        return "not applicable"
    if _rejects(found["p_holm"]):
        return "withheld" if _rejects(found["p_control"]) else "nonlinear"
    return "none found" if least_p <= SIGNIFICANCE else "inconclusive"


def _applicable(found: xr.Dataset, arm: str) -> Gate:
    name, freedom = "Residual degrees of freedom", int(found["residual_df"])
    sentence = f"The linear fit leaves {freedom:,} residual degrees of freedom"
    if freedom < LEAST_FREEDOM:
        sentence += f", and the test needs {LEAST_FREEDOM}. Add distinct inputs."
    elif not found["p_value"].count():
        sentence += (
            ", but the input does not vary among them, so there is no null to draw. "
            "The test needs inputs that differ by more than their prefix or query."
        )
    else:
        return Gate(name, "pass", freedom, f"{sentence}.", arm)
    return Gate(name, "fail", freedom, sentence, arm, finding="Nothing is left to test")


def _all_directions(found: xr.Dataset, arm: str) -> Gate:
    """Components that are dropped stay in the residuals. On real states they curve with those
    that are kept, and then even an exactly linear answer is rejected."""
    used, rank = int(found["n_components"]), int(found["input_rank"])
    if used == rank:
        return Gate(DIRECTIONS, "pass", used, f"All {used:,} input directions are used.", arm)
    sentence = f"With {int(found['n_rows']):,} rows, the input is its top {used:,} components."
    misled = _rejects(found["p_holm"]) and _rejects(found["p_control"])
    if misled:
        sentence += (
            " The test then also rejects a linear function of the whole input "
            f"(p = {float(found['p_control'].min()):.3f}), so its finding shows no nonlinearity."
        )
    sentence += " Twice as many distinct inputs as dimensions would let it use them all."
    status: Status = "fail" if misled else "caution"
    return Gate(DIRECTIONS, status, used, sentence, arm, finding="Only part of the input is tested")


def _all_rows(found: xr.Dataset, arm: str) -> Gate:
    used, available = int(found["n_rows"]), int(found["n_available"])
    if used == available:
        return Gate("Rows tested", "pass", used, f"All {used:,} distinct inputs are tested.", arm)
    sentence = (
        f"The test uses a seeded subset of whole groups: {used:,} of {available:,} distinct "
        "inputs. That costs power and not level. Another seed draws another subset."
    )
    return Gate("Rows tested", "caution", used, sentence, arm, finding="A subset of rows is tested")


def _resolution(least_p: float) -> Gate:
    sentence = f"The least adjusted p that these draws can give is {min(least_p, 1):.3f}"
    if least_p <= SIGNIFICANCE:
        return Gate("Enough draws", "pass", least_p, f"{sentence}.")
    sentence += f", so nothing can be found at {SIGNIFICANCE}. Raise draws, or choose fewer arms."
    remedy = Remedy("Take 999 draws", {"draws": 999})
    return Gate(
        "Enough draws", "caution", least_p, sentence, finding="Too few draws", remedy=remedy
    )
