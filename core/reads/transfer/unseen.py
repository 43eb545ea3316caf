"""The same transfer on prefixes and queries that no map has met.

Where the folds let a query train and be scored, a map can recall its answer. Two stores of the same
queries then agree, although neither has a map that holds for any other query.
"""

from contextlib import suppress

import numpy as np
import xarray as xr

from core.reads.transfer.joint_folds import Comparison, comparison
from core.scoring.store_gates import MOST_SEEN_SHARE
from core.study import folds
from core.study.gate import Gate, Remedy, named
from core.study.study import Study
from data import Refusal

# Fewer prefixes are the conditions of an experiment, and no sample from which to predict others.
LEAST_PREFIXES = 10
# A correction fails if its share on unseen prompts is shown to be below this much of its share.
LEAST_KEPT = 0.5
# Of k folds that hold out both, only 1/k of the rows are scored. So few folds say more, and sooner.
UNSEEN_FOLDS = (3, 2)


def prompts_repeat(compared: Comparison) -> bool:
    """Whether the folds of any part score queries, or prefixes, that they also train on."""
    for part in compared.parts:
        rows, split = part.study.rows, part.study.split
        codes = [] if rows.query is None else [rows.query]
        if codes and len(np.unique(rows.prefix[part.rows])) >= LEAST_PREFIXES:
            codes.append(rows.prefix)
        varied = [one for one in codes if np.ptp(one[part.rows])]
        if any(folds.seen_share(split, one) > MOST_SEEN_SHARE for one in varied):
            return True
    return False


def unseen_study(study: Study) -> Study | None:
    """Under folds that hold out prefixes and queries, and fewer of them if that fits more parts.
    None where nothing repeats, or where no such folds can be dealt."""
    compared, found = comparison(study), dict[int, Study]()
    if not prompts_repeat(compared):
        return None
    crossed = any("prefix_id" in part.study.store for part in compared.parts)
    unseen = study.unseen("context").having(folds="both" if crossed else "query")
    for n_folds in dict.fromkeys(min(study.settings.n_folds, most) for most in UNSEEN_FOLDS):
        with suppress(Refusal):
            tried = unseen.having(n_folds=n_folds)
            found.setdefault(count := len(comparison(tried).parts), tried)
            if count >= len(compared.parts):
                break
    return found[max(found)] if found else None


def evidence(unseen: xr.Dataset, share: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Masks (sources, corrections) from one target's scores on unseen prompts: the corrections
    that are shown to predict there and to beat their floor, and those not shown to fail."""
    least = np.minimum(unseen["r2_interval"].values, unseen["margin_interval"].values)
    shrinks = unseen["share_interval"].values[..., 1] < LEAST_KEPT * np.minimum(share, 1)
    return (least[..., 0] > 0) & ~shrinks, (least[..., 1] > 0) & ~shrinks


def unseen_gate(result: xr.Dataset, unseen: Study | None) -> Gate:
    name, names = "Transfer on unseen prompts", result["fitted_on"].values
    withheld = result["known_prompts_only"].values
    if not withheld.any():
        sentence = "No verdict rests on recall: each is checked on unseen prefixes and queries."
        return Gate(name, "pass", 0, sentence)
    cells = sorted(np.argwhere(withheld).tolist(), key=lambda cell: cell[0] == cell[1])
    scores = result["r2_unseen"].max("correction").values[withheld]
    why, remedy = "There are too few of them to hold out both and test it.", None
    if unseen is not None and np.isfinite(scores).any():
        why = f"On unseen ones its R² is at most {np.nanmax(scores):.2f}."
        changed = {key: getattr(unseen.settings, key) for key in ("folds", "n_folds", "group_by")}
        remedy = Remedy("Hold out prefixes and queries", changed)
    sentence = (
        f"The verdict is `not shown` for {named(f'{names[a]} on {names[b]}' for a, b in cells)}: "
        "the scores may come from recalling prefixes or queries that were met in training, and the "
        f"map is not shown to keep them on new ones. {why} More prefixes and queries might show it."
    )
    finding = "Not shown on unseen prompts"
    return Gate(name, "caution", withheld.sum(), sentence, finding=finding, remedy=remedy)
