"""A study's frames: that of the answers, and that of each arm's input."""

from collections.abc import Iterator

import numpy as np

from core.geometry import Frame, FrameFitter
from core.numerics.device import to_numpy
from core.protocol.fits import answer_basis
from core.protocol.settings import Settings
from core.protocol.states import batches
from core.protocol.steps import Pieces, Task, shared_fit
from core.protocol.study import Study

ANSWER = "answer"


def frame_rows(study: Study, site: str) -> np.ndarray:
    """The store rows that a frame rests on: the fit rows, with a repeated input counted once."""
    if site in (ANSWER, "context"):
        return study.rows.fit
    return study.rows.fit[
        np.unique(study.inputs(site).content[study.rows.fit], return_index=True)[1]
    ]


def frame_blocks(study: Study, site: str) -> Iterator[np.ndarray]:
    """The activations of `frame_rows`, in order and in the store's coordinates, as float64."""
    source = study.answers if site == ANSWER else study.inputs(site)
    basis = answer_basis(study, 0, whole=True) if site == ANSWER else None
    kept = None if basis is None else to_numpy(basis).astype(np.float64)
    for rows in study.each(list(batches(frame_rows(study, site), source.dim))):
        block = to_numpy(source.take(rows)) + source.origin
        yield block if kept is None else block @ kept @ kept.T


@shared_fit("frame fit")
def fitted_frame(study: Study, site: str, shrinkage: str) -> Pieces:
    fitter, exact = FrameFitter(shrinkage, site=site), study.device.at("float64")
    for block in frame_blocks(study, site):
        fitter.update(exact.put(block))
    yield from fitter.frame().to_arrays().items()


def frame_task(study: Study, site: str, shrinkage: str = "lw") -> Task:
    """What `frame_of` builds on. Settings that cannot move a frame do not refit it."""
    unused = ["folds", "n_folds", "seed", "quick", *([] if site == ANSWER else ["basis"])]
    defaults = {name: Settings.model_fields[name].default for name in unused}
    return fitted_frame.task(study.having(**defaults, penalty="chosen"), site, shrinkage)


def frame_of(study: Study, site: str, shrinkage: str = "lw") -> Frame:
    """The frame of `site`, which is "answer" or an arm, on the host and over all fit rows."""
    return Frame.from_arrays(frame_task(study, site, shrinkage).run(study))
