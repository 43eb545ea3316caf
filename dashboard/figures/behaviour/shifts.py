"""The card of `shifts`: predicted against real differences between the answers of paired rows."""

from functools import partial

import pandas as pd
import xarray as xr

from dashboard.figures import (
    CEILING,
    LINEAR,
    NONLINEAR,
    NULL,
    Card,
    Figure,
    Undecided,
    counted,
    dots,
    literal,
    number,
    panels,
    rule,
)
from dashboard.figures.kit.words import with_interval

MEASURES = {
    "cosine": ("Direction", "Cosine with the real difference"),
    "size_ratio": ("Size", "Predicted over real length"),
    "accuracy": ("Which is which", "Share of pairs matched"),
}
REFERENCES = {
    "copy": NONLINEAR.named("Copy the context's difference", hollow=True),
    "shuffled": NULL.named("Shuffled pairs"),
    "ceiling": CEILING.named("A perfect map"),
}
KINDS = {"prefix-swap": "a new prefix", "query-swap": "a new query"}
LARGEST_RATIO = 2.0


def _measures(result: xr.Dataset) -> Figure:
    figures = {
        title: dots(
            result[name],
            label,
            interval=result[f"{name}_interval"],
            look=LINEAR.named("The map"),
            marks={look: result[f"{name}_{suffix}"] for suffix, look in REFERENCES.items()},
            hover={"Pairs": result["n_pairs"], "Verdict": result["verdict"]},
            limits=(None, LARGEST_RATIO),
        )
        * rule(x={"cosine": 0, "size_ratio": 1, "accuracy": 0.5}[name])
        for name, (title, label) in MEASURES.items()
    }
    return panels(figures, shared=False)  # three different measures


def _headline(result: xr.Dataset) -> str:
    kinds, verdicts = result["kind"].values, result["verdict"].values
    predicted = kinds[verdicts == "predicted"].tolist()
    if not predicted:
        if (verdicts == "not predicted").all():
            return "No: the map's predicted shifts hardly point the way of the real ones."
        return "No kind of shift is shown to be predicted."
    if not set(kinds) <= set(KINDS):
        return f"It predicts the shift for {len(predicted):,} of {counted(len(kinds), 'kind')}."
    changes = " or ".join(KINDS[kind] for kind in predicted)
    if len(predicted) == len(kinds):
        return f"Yes: it predicts which way {changes} moves the answer."
    other = result.isel(kind=int(verdicts[0] == "predicted"))
    rest = "but not" if other["verdict"] == "not predicted" else "perhaps also"
    return f"It predicts the shift from {changes}, {rest} from {KINDS[other['kind'].item()]}."


def _undecided(result: xr.Dataset) -> Undecided | None:
    count = int((result["verdict"] == "inconclusive").sum())
    what = f"whether it predicts {counted(count, 'kind')} of shift"
    return Undecided(what, "more pairs") if count else None


def _reading(result: xr.Dataset) -> str:
    """The best and the worst kind."""
    ranked = result[["cosine", "cosine_interval", "cosine_copy"]].sortby("cosine", ascending=False)
    ends = [ranked.isel(kind=at) for at in dict.fromkeys([0, ranked.sizes["kind"] - 1])]
    cosines = " and ".join(
        with_interval(one, "cosine")
        + f" for {KINDS.get(one['kind'].item()) or literal(one['kind'].item(), 40)}"
        for one in ends
    )
    copied = " and ".join(number(one["cosine_copy"]) for one in ends)
    return f"The mean cosine is {cosines}. Copying the context's difference gives {copied}."


def _table(result: xr.Dataset) -> pd.DataFrame:
    def written(name: str) -> list[str]:
        kinds = (result.isel(kind=at) for at in range(result.sizes["kind"]))
        return [with_interval(one, name, partial(number, places=3)) for one in kinds]

    return pd.DataFrame(
        {
            "Kind": result["kind"].values,
            "Pairs": result["n_pairs"].values,
            "Cosine": written("cosine"),
            "Over copying": written("gain_over_copy"),
            "Over shuffled pairs": written("gain_over_shuffled"),
            "Size ratio": result["size_ratio"].values,
            "Accuracy": result["accuracy"].values,
            "Verdict": result["verdict"].values,
        }
    )


CARDS = [
    Card(
        name="shifts",
        read="shifts",
        asks="Does the map predict how the answer moves when one thing in the prompt changes?",
        draw=_measures,
        headline=_headline,
        reading=_reading,
        undecided=_undecided,
        table=_table,
        macros=("cosine", "size_ratio", "accuracy", "cosine_copy", "cosine_ceiling"),
        note="A pair is two prompts that differ in one thing, neither side of which the map met. "
        "Points compare its predicted difference with the real one, and lines are 95% intervals. "
        "Where shuffled pairs do as well, the map foresees only what all pairs of that kind share.",
        answers=True,
        order=80,
        wide=True,
    )
]
