"""The answer components that reads score one by one: each fold's own, from its training rows."""

from collections.abc import Callable

from core.fits.linear.ridge_fits import answer_components, fitted_components
from core.numerics.device import Array
from core.study.steps import Task
from core.study.study import Study
from data import Refusal

# Components are scored this many at a time, which bounds the (rows, components) arrays.
RUN = 512


def components_task(study: Study, whole: bool = False) -> Task:
    """What `answer_components` builds on."""
    return fitted_components.task(study.having(basis="ambient"), whole)


def n_components(study: Study) -> int:
    """How many components every fold has, within the basis."""
    ranks = [len(found.variance) for found in answer_components(study)]
    if not min(ranks):
        raise Refusal("Some fold's training answers do not vary. Choose another target or filter.")
    return min(ranks if study.settings.basis == "ambient" else [*ranks, study.settings.basis])


def component_runs(study: Study, size: int = RUN) -> list[Callable[[int], Array]]:
    """All the components in runs, each as a function from a fold to its (d, k) columns."""
    found, count = answer_components(study), n_components(study)

    def run(start: int) -> Callable[[int], Array]:
        return lambda fold: found[fold].vectors[:, start : min(start + size, count)]

    return [run(start) for start in range(0, count, size)]


def top_components(study: Study, most: int) -> Array:
    """(d, k): the first components of all fit rows' answers, within the basis."""
    count = most if study.settings.basis == "ambient" else min(study.settings.basis, most)
    return answer_components(study, whole=True)[0].vectors[:, :count]
