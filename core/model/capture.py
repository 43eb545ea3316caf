"""Capture: run a language model over a corpus, and gather its states as a store's Dataset."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import transformers
import xarray as xr

from core.model.assembly import COUNTS, Assembly
from core.model.crossing import cross
from core.model.generation.checkpoints import Outcomes, checkpoints
from core.model.generation.engine import Engine
from core.model.generation.sampling import Sampler
from core.model.language_model import LanguageModel
from core.model.plan import Plan
from core.model.settings import RECORDED, CaptureSettings
from core.model.traits import trait_directions, trait_prompts
from data.corpus import Corpus, Trait
from data.errors import Refusal


@contextmanager
def capture(
    model: LanguageModel, corpus: Corpus, settings: CaptureSettings, out: Path
) -> Iterator[xr.Dataset]:
    """Run a corpus through a model, for a store to be written within the `with` block.

    Parameters
    ----------
    model
        From `core.model.loading.load_model`.
    corpus
        From `data.corpus.read_corpus`. With no rows, its prefixes are crossed with its queries.
    settings
        The layers, the number of rows, and how answers are sampled.
    out
        Where the store will be. Work is kept beside it until the block ends without an error, and a
        later call resumes it.

    Returns
    -------
    context manager of xarray.Dataset
        In the store format. It can be read only within the block.

    Examples
    --------
    >>> settings = CaptureSettings(layers="all")
    >>> with capture(model, corpus, settings, out) as dataset:  # doctest: +SKIP
    ...     data.write_store(dataset, out)
    """
    settings = settings.for_depth(len(model.blocks))
    model.check_layers(settings.layers)
    if not corpus.rows:
        rng = np.random.default_rng(settings.seed)
        corpus = replace(corpus, rows=cross(corpus, settings.rows, rng))
    plan = Plan(model, corpus, settings)
    with checkpoints(out.with_name(f"{out.name}.partial")) as outcomes:
        outcomes.run(_engine(model, settings), plan.prompts(), settings.batch_tokens)
        yield Assembly(plan, outcomes).dataset().assign_attrs(_provenance(plan))


def capture_traits(
    model: LanguageModel,
    traits: Mapping[str, Trait],
    queries: Sequence[str],
    settings: CaptureSettings,
) -> dict[str, np.ndarray]:
    """Each trait's directions (layer, dim), made as a capture under these settings makes them."""
    asked = trait_prompts(model, traits, queries, settings)
    prompts = (one for sides in asked.values() for side in sides for one in side)
    with TemporaryDirectory() as folder:
        outcomes = Outcomes(Path(folder))
        fitting = (one for one in prompts if model.takes(one.length(settings.max_new_tokens)))
        outcomes.run(_engine(model, settings), fitting, settings.batch_tokens)
        directions = trait_directions(model, asked, outcomes)
    if lost := traits.keys() - directions.keys():
        raise Refusal(
            f"Under one side of the trait {min(lost)!r} every answer is empty. Change its prompts, "
            "or raise --max-new-tokens."
        )
    return directions


def _engine(model: LanguageModel, settings: CaptureSettings) -> Engine:
    sampler = Sampler(settings.temperature, settings.top_k)
    return Engine(model, settings.layers, sampler, settings.max_new_tokens)


def report(dataset: xr.Dataset) -> list[str]:
    """A line for each kind of thing that a capture left out or cut short."""
    counts = dataset.attrs
    return [f"{words}: {counts[name]:,}" for name, words in COUNTS.items() if counts[name]]


def _provenance(plan: Plan) -> dict[str, Any]:
    model, settings = plan.model, plan.settings
    given = any(row.answer is not None for row in plan.corpus.rows)
    return {
        **model.describe(),
        "transformers_version": transformers.__version__,
        "answers": "given" if given else "sampled",
        **settings.model_dump(include=RECORDED),
        **plan.template.describe(),
    }
