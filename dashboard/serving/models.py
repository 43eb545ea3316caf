"""Which language models the server may load, and the processes that load them when asked to."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from core.jobs.lens_call import attach_lens
from core.jobs.model_process import ModelProcess
from core.jobs.request import Request
from core.model.source import in_full
from dashboard.reproduce import BUILT_IN
from data import Refusal, Store
from data.opening import DEMOS


class Models:
    """`named` are the operator's: each is a model, or STORE=MODEL. A store's own attributes never
    make the server load anything, unless it is one of ours."""

    def __init__(self, named: Sequence[str], stores: Sequence[str]) -> None:
        parts = (one.rpartition("=") for one in named)
        self._named = [(store, in_full(model)) for store, _, model in parts]
        self.prompts = ModelProcess()
        self._training = ModelProcess()
        self._lenses: dict[str, Future[None]] = {}
        for store, model in self._named:
            if store and store not in stores:
                raise Refusal(
                    f"--model {store}={model} names no store. Choose from: {', '.join(stores)}."
                )

    def of(self, store: Store) -> str | None:
        """The model that may be loaded for this store, if there is one."""
        recorded, adapter = store.attrs.get("model"), store.attrs.get("adapter")
        allowed = [model for owner, model in self._named if owner in ("", store.name)]
        if adapter:  # it is applied to whichever base is loaded, so it must be named too
            return adapter if adapter in allowed else None
        if own := [model for owner, model in self._named if owner == store.name]:
            return own[0]
        if recorded in allowed or store.path in DEMOS.values():
            return recorded
        is_real = store.name not in BUILT_IN and ("query_text" in store or recorded)
        return allowed[0] if len(allowed) == 1 and is_real else None

    def required(self, store: Store) -> str:
        if (model := self.of(store)) is None:
            raise Refusal(self.remedy(store))
        return model

    @staticmethod
    def remedy(store: Store) -> str:
        """What to do where `of` gives none."""
        name = store.attrs.get("adapter") or store.attrs.get("model") or "NAME_OR_FOLDER"
        return (
            "The server loads only a model that its operator names. To allow this store's, start "
            f"it with --model {name!s:.200}."
        )

    def lens_training(self, store: Store) -> Future[None] | None:
        """The latest training of this store's lens."""
        return self._lenses.get(store.name)

    def train_lens(self, store: Store, request: Request) -> None:
        """In a second process, which ends with its work, so that prompts need not wait."""
        if (latest := self.lens_training(store)) is None or latest.done():
            future = self._training.submit(attach_lens, request, self.required(store))
            self._lenses[store.name] = future
            future.add_done_callback(self._end_training)

    def close(self) -> None:
        self.prompts.close()
        self._training.close()

    def _end_training(self, _: Future[Any]) -> None:
        if all(future.done() for future in self._lenses.values()):
            self._training.close()
