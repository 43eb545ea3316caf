"""The gates that follow from the rows and folds alone, and so bind every held-out score."""

from collections.abc import Iterable

import numpy as np

from core.numerics.device import squared_norms, to_numpy
from core.study import folds
from core.study.arms import Inputs, available
from core.study.gate import MOST_LISTED, Gate, Remedy, Status, named
from core.study.groups import hash_of_arrays
from core.study.rows import CONTENTS_VERSION, GROUP_VARIABLES
from core.study.settings import STITCH, variables_of
from core.study.states import batches
from core.study.study import Study

FOLDS, NEAR_DUPLICATES, OUTLIERS = "Grouped folds", "Near-duplicates", "Norm outliers"
ANSWER = "answer"
MOST_NEAR_SHARE = 0.01
MOST_SEEN_SHARE = 0.05
OUTLIER_FACTOR = 5.0
MEDIAN_SAMPLE = 512


def fold_gates(study: Study) -> list[Gate]:
    """Whether whole groups are held out; and any caution on near-duplicates or outlying states."""
    arms = getattr(study.settings, "arms", study.settings.own_arms)
    near = near_duplicates(study)
    return [grouped_folds(study), *[near] * (near.status != "pass"), *outlier_cautions(study, arms)]


def too_few_groups(study: Study, status: Status, consequence: str) -> Gate:
    """In place of `grouped_folds`, where the study cannot be split."""
    n_folds = study.settings.n_folds
    sentence = f"There are too few groups for {n_folds} folds, so {consequence}."
    remedy = Remedy("Use 2 folds", {"n_folds": 2}) if n_folds > 2 else None
    sentence += " Use fewer folds." if remedy else " Add groups, or hold out something else."
    return Gate(FOLDS, status, None, sentence, finding="Too few groups", remedy=remedy)


def held_out_kinds(study: Study, units: Iterable[str]) -> list[str]:
    """Kinds of group in plain words. Without `prefix_id`, contexts take the prefixes' place."""
    plural = folds.PLURAL | ({} if "prefix_id" in study.store else {"prefix": "contexts"})
    return [plural[unit] for unit in units]


def _concerning(study: Study, rows: np.ndarray, table: str | None) -> tuple[str, list[str]]:
    """These store rows in words, by their prefixes or queries if the store names those; and the
    ids that were used."""
    if table is None or f"{table}_id" not in study.store:
        return f"row{'s' * (len(rows) > 1)} {named(np.sort(rows))}", []
    ids = study.store.labels(table)[np.unique(study.store.entries(table)[rows])].tolist()
    return f"{folds.PLURAL[table] if len(ids) > 1 else table} {named(ids)}", ids


def _caution(
    study: Study,
    name: str,
    value: float,
    sentence: str,
    rows: np.ndarray,
    table: str | None,
    finding: str,
    remedy: Remedy | None,
    arm: str | None = None,
) -> Gate:
    """A caution on these rows, which are named where the sentence has `{}`."""
    words, ids = _concerning(study, rows, table)
    return Gate(
        name,
        "caution",
        value,
        sentence.replace("{}", words, 1),
        arm,
        finding=finding,
        remedy=remedy,
        store_wide=True,
        rows=np.sort(rows),
        prefixes=ids if table == "prefix" else (),
    )


def grouped_folds(study: Study) -> Gate:
    split, by_content, fit = study.split, study.having(group_by="content").rows, study.rows.fit
    kinds = dict(zip(split.units, held_out_kinds(study, split.units), strict=True))
    given = study.settings.folds not in folds.HELD_OUT
    for unit, kind in kinds.items():
        if (seen := folds.seen_in_training(split, by_content.groups(unit))).any():
            sentence = (
                f"{seen.mean():.1%} of held-out rows ({{}}) have {kind} that also occur in "
                "training, so the scores may be too high. Hold out groups by content."
            )
            change = {"group_by": "content"} | ({"folds": unit} if given else {})
            remedy, finding = Remedy("Group by content", change), f"Held-out {kind} also train"
            rows = split.scored[seen]
            return _caution(study, FOLDS, seen.mean(), sentence, rows, unit, finding, remedy)
    for unit, codes in split.units.items():
        large = folds.oversized(codes[fit], study.settings.n_folds)
        if large.any() and not given:
            sentence = (
                f"{large.sum():,} rows ({large.mean():.0%}; {{}}) are in a group too large for one "
                "fold. They always train and are never scored, so the scores describe the others."
            )
            fewer = int(len(fit) // np.bincount(codes[fit]).max())
            sentence += f" With {fewer} folds they would be scored." * (fewer > 1)
            refold = Remedy(f"Use {fewer} folds", {"n_folds": fewer}) if fewer > 1 else None
            finding = "Some rows are never scored"
            return _caution(study, FOLDS, large.mean(), sentence, fit[large], unit, finding, refold)
    sentence = f"Whole {' and '.join(kinds.values())} are held out, in {len(split)} folds."
    return Gate(FOLDS, "pass", 0.0, sentence, store_wide=True)


def near_duplicated(study: Study, unit: str) -> np.ndarray:
    """A mask of the scored rows whose own prefix or query is new to their fold, but nearly the same
    as one that it trains on."""
    own = study.having(group_by="content").rows.groups(unit)
    if np.array_equal(similar := study.similar(unit), own):
        return np.zeros(len(study.split.scored), bool)
    return folds.seen_in_training(study.split, similar) & ~folds.seen_in_training(study.split, own)


def near_duplicates(study: Study) -> Gate:
    crossed = "prefix_id" in study.store and "query_id" in study.store
    masks = {unit: near_duplicated(study, unit) for unit in ("prefix", "query")[: 1 + crossed]}
    unit, near = max(masks.items(), key=lambda one: one[1].mean())
    if near.mean() <= MOST_NEAR_SHARE:
        sentence = f"{near.mean():.1%} of held-out rows have a near-duplicate in training."
        return Gate(NEAR_DUPLICATES, "pass", near.mean(), sentence, store_wide=True)
    [kind] = held_out_kinds(study, [unit])
    sentence = (
        f"{near.mean():.0%} of held-out rows ({{}}) have {kind} with a near-duplicate in training, "
        "which a map can memorise, so the held-out scores may be too high. Quote the score on "
        "unseen inputs, or hold out similar ones together."
    )
    held = [*study.units, unit]
    change = {"group_by": "similar", "folds": unit if len(set(held)) == 1 else "both"}
    remedy, rows = Remedy(f"Hold out similar {kind} together", change), study.split.scored[near]
    finding = "Near-duplicates in training"
    return _caution(study, NEAR_DUPLICATES, near.mean(), sentence, rows, unit, finding, remedy)


def relative_distances(study: Study, state: str) -> tuple[np.ndarray, np.ndarray]:
    """Of `answer` or an arm's input: each distinct state's distance from the median state, over the
    median of those distances; and which of them each fit row has. Unlike a norm, this ignores an
    offset that all share."""
    fit = study.rows.fit

    def make() -> Iterable[tuple[str, np.ndarray]]:
        everyone = np.arange(study.store.n_rows)
        answers = Inputs((study.answers,), (everyone,), everyone, everyone)
        inputs = answers if state == ANSWER else study.inputs(state)
        _, first, of_row = np.unique(inputs.content[fit], return_index=True, return_inverse=True)
        sample = fit[np.sort(first)][:: 1 + len(first) // MEDIAN_SAMPLE]
        by_position = np.argsort(fit[first])  # a store on disk is read fastest in its own order
        median = study.device.put(np.median(to_numpy(inputs.take(sample)), axis=0))
        runs, distance = batches(fit[first][by_position], inputs.dim), np.empty(len(first))
        squares = [squared_norms(inputs.take(rows) - median) for rows in study.each(list(runs))]
        distance[by_position] = np.sqrt(np.concatenate(squares))
        return {"ratio": distance / (np.median(distance) or np.nan), "of_row": of_row}.items()

    what = f"distances-{state}-{CONTENTS_VERSION}-{hash_of_arrays(fit, study.rows.prefix)}"
    names = [*GROUP_VARIABLES, *variables_of(study.settings.target)]
    found = study.loader.cached(what, names, make)
    return found["ratio"], found["of_row"]


def outlier_cautions(study: Study, arms: Iterable[str]) -> list[Gate]:
    """One for the answers and for each of these arms' inputs, where they have outliers."""
    states = [*available(study.store, set(arms) - {STITCH}), ANSWER]
    found = {state: relative_distances(study, state) for state in states}
    return [
        _outliers(study, state, ratio[of_row])
        for state, (ratio, of_row) in found.items()
        if (ratio > OUTLIER_FACTOR).any()
    ]


def _outliers(study: Study, state: str, ratio: np.ndarray) -> Gate:
    """`ratio` has the relative distance of each fit row's state."""
    far, words = ratio > OUTLIER_FACTOR, state.replace("_", " ")
    rows, share = study.rows.fit[far], (ratio[far] ** 2).sum() / (ratio**2).sum()
    table = {"bare_query": "query", "prefix_end": "prefix", "query_averaged": "prefix"}.get(state)
    effect = "R² largely describes them" if state == ANSWER else "they can distort this arm's map"
    amount = "over 99%" if share > 0.99 else f"{share:.1%}"
    sentence = (
        f"Outlying {words} states ({{}}) lie up to {ratio.max():,.0f} times the usual distance "
        f"from the rest, and hold {amount} of the spread. "
    )
    sentence += f"So {effect}" if share > 0.5 or state != ANSWER else "They weigh that much in R²"
    sentence += ". Filter them out to see what depends on them."
    ids = _concerning(study, rows, table or "prefix")[1]
    remedy = Remedy("See the outlying rows", read="audit")
    if 0 < len(ids) <= MOST_LISTED:
        dropped = [(f"{table or 'prefix'}_id", "not in", ids)]
        remedy = Remedy(
            f"Leave out {_concerning(study, rows, table or 'prefix')[0]}", {"filter": dropped}
        )
    finding, arm = f"Outlying {words} states", None if state == ANSWER else state
    return _caution(study, OUTLIERS, ratio.max(), sentence, rows, table, finding, remedy, arm)


def repeated_queries(study: Study, arm: str = "context") -> list[Gate]:
    """For a read with no score on unseen inputs: whether a map could remember held-out queries."""
    if study.rows.query is None or arm in ("prefix_end", "query_averaged"):
        return []
    name, share = "Queries seen in training", folds.seen_share(study.split, study.rows.query)
    if share <= MOST_SEEN_SHARE:
        return [Gate(name, "pass", share, "Held-out queries are new.")]
    sentence = (
        f"{share:.0%} of the scored rows have a query that was met in training, so these scores "
        "are for new prefixes with known queries. New queries may score lower."
    )
    remedy = Remedy("Hold out prefixes and queries", {"folds": "both"})
    finding = "Queries repeat across folds"
    return [Gate(name, "caution", share, sentence, finding=finding, remedy=remedy)]
