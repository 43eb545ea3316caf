"""Each question's answer in one sentence, drawn from the results of several reads."""

from collections.abc import Callable, Mapping

import xarray as xr

from dashboard.figures import counted, name_of, percent
from dashboard.figures.q1.chain import deficit_is_small
from dashboard.figures.q1.jensen import gap_is_small, is_affine
from dashboard.figures.q1.joint_marginal import borrows_little
from dashboard.figures.q2.bilinear import gain_is_small
from dashboard.figures.q4.cokernel import cokernel_tally
from dashboard.figures.q5.eigen import copying_headline
from dashboard.figures.q6.ladder import ALMOST_LINEAR, only_when_scaled

Results = Mapping[str, xr.Dataset]  # by read, less what is withheld or not yet computed
# For each relation of Q1: its verdict where it holds, and whether what was measured is small.
RELATIONS = {
    "jensen": ("none", gap_is_small),
    "chain": ("none", deficit_is_small),
    "joint-marginal": ("coincide", borrows_little),
}


def _one_object(results: Results) -> str | None:
    tests = {read: results[read] for read in RELATIONS if read in results}
    if "jensen" in tests and is_affine(tests["jensen"]):  # which passes whatever the model does
        del tests["jensen"]
    if len(tests) < 2:
        return None
    unmet = {read: one for read, one in tests.items() if one["verdict"] != RELATIONS[read][0]}
    undecided = sum(one["verdict"].item() == "inconclusive" for one in unmet.values())
    small, of = all(RELATIONS[read][1](one) for read, one in unmet.items()), len(tests)
    if broken := len(unmet) - undecided:
        found = f"{broken} of {of} tests {'finds' if broken == 1 else 'find'} a real difference"
        return f"Nearly: {found}, and all are small." if small else f"Not quite: {found}."
    if not undecided:
        return f"Yes, as far as {of} tests can show: none finds a difference that matters."
    if small:
        found = "only small departures from one shared linear map"
        return f"Nearly, though unproven: {of} tests find {found}."
    return f"Undecided: no test shows a difference, but {undecided} of {of} cannot exclude one."


def _user_turn(results: Results) -> str | None:
    if (sweep := results.get("bilinear")) is None:
        return None
    if sweep["verdict"] != "interaction":
        return "It is not shown to do more than add its effect to the prefix's."
    if gain_is_small(sweep):
        return "It mostly adds to the prefix: letting the two interact predicts only slightly more."
    return "It does more than add to the prefix: it changes how the prefix acts."


def _gets_through(results: Results) -> str | None:
    if "channels" not in results or "trait-r2" not in results:
        return None
    arm, verdicts = results["channels"].isel(arm=0), results["trait-r2"]["verdict"]
    for verdict, when in {"query-gated": "mainly after", "pre-query": "before"}.items():
        if arm["count"] > 0 and (share := (verdicts == verdict).mean()) > 0.5:
            passed = f"{name_of(arm['arm'])} predicts at least {counted(arm['count'], 'direction')}"
            which = "all" if share == 1 else "most"
            return f"{passed}; {which} traits are predictable {when} the query."
    return None


def _blind_spots(results: Results) -> str | None:
    if "cokernel" not in results or "kernel" not in results:
        return None
    (written, beyond, undecided), arm = (
        cokernel_tally(results["cokernel"]),
        results["kernel"].isel(arm=0),
    )
    if arm["arm"] != results["cokernel"]["arm"][0]:  # each read withholds its own arms
        return None
    traits = counted(written + beyond + undecided, "trait")
    name = name_of(arm["arm"])
    writes = f"What {name.lower()} can write is undecided"
    if beyond:
        writes = f"{name} cannot write {beyond:,} of {traits}"
    elif written:
        writes = f"{name} can write {'at least ' * bool(undecided)}{written:,} of {traits}"
    if arm["n_ignored"]:
        count = f"{int(arm['n_ignored']):,}" + "+" * bool(arm["n_undecided"])
        return f"{writes}; it ignores {count} {'direction' if count == '1' else 'directions'}."
    if arm["n_undecided"]:
        return f"{writes}; what it ignores is undecided."
    return f"{writes}; it ignores no direction."


def _direction(results: Results) -> str | None:
    if (eigen := results.get("eigen")) is None:
        return None
    low, high = eigen["relative_copying_interval"].values[0]
    if not 0 < low <= high < 0.5:
        return copying_headline(eigen)
    kept = percent(eigen["relative_copying"][0])
    arm = name_of(eigen["arm"][0])
    return f"{arm}'s map is no copy: {kept} of an average direction comes back as itself."


def _linearity(results: Results) -> str | None:
    if (ladder := results.get("ladder")) is None:
        return None
    arm = ladder.isel(arm=0)
    if arm["verdict"] != "nonlinear" or ladder["still_rising"].any() or only_when_scaled(arm):
        return None
    if not ladder["gain_unseen"].max() < ALMOST_LINEAR:
        return None
    return "Curvature is real but small: at this store's size, nonlinear maps add little."


SENTENCES: dict[str, Callable[[Results], str | None]] = {
    "q1": _one_object,
    "q2": _user_turn,
    "q3": _gets_through,
    "q4": _blind_spots,
    "q5": _direction,
    "q6": _linearity,
}


def in_short(question: str, results: Results) -> str | None:
    """None where the first card's headline says it best, or too few reads have answered."""
    return SENTENCES[question](results) if question in SENTENCES else None
