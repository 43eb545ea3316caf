"""The gates of a read that may study an imported map on rows that are not new to it."""

from core.scoring.map_gates import signal
from core.scoring.predictions import errors_on_any_rows
from core.scoring.store_gates import outlier_cautions, too_few_groups
from core.study.gate import SIGNAL, Gate, Status
from core.study.imported import has_new_rows, imported_card, source_gates
from core.study.study import Study

REFIT_REMEDY = "To judge that, study the fitted operator of the rows that it was fitted on."


def imported_gates(study: Study, unless_new: Status) -> list[Gate]:
    """Its source, its overlap with the scored rows, and whether it predicts this store at all."""
    name, sources = imported_card(study).name, source_gates(study, unless_new)
    if not study.can_split:
        return [*sources, too_few_groups(study, "fail", f"'{name}' cannot be scored")]
    sources += outlier_cautions(study, study.arms)
    if has_new_rows(study):
        return [*sources, *(signal(study, arm, name) for arm in study.arms)]
    return [*sources, *(_fit(study, arm, name) for arm in study.arms)]


def _fit(study: Study, arm: str, name: str) -> Gate:
    r2 = float(errors_on_any_rows(study, arm, name).r2)
    sentence = f"'{name}' scores R² {r2:.3f} on rows that it may have seen"
    if r2 > 0:
        return Gate(
            SIGNAL,
            "caution",
            r2,
            f"{sentence}: no held-out score.",
            arm,
            finding="Not held out",
        )
    sentence += ", no better than their mean. Check its model, layer, pooling and arm."
    return Gate(SIGNAL, "fail", r2, sentence, arm, finding="No signal shown")


def no_refits(name: str, status: Status, unknown: str, arm: str) -> Gate:
    """In place of a gate that refits the operator."""
    sentence = f"An imported operator cannot be refitted, so it is not known {unknown}."
    return Gate(name, status, None, f"{sentence} {REFIT_REMEDY}", arm, finding="Cannot be refitted")
