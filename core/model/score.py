"""A model's score of one answer, as a torch function of one token's state at one layer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from core.geometry import Spectrum, hessian_product, hessian_spectrum
from core.model.language_model import LanguageModel
from core.model.template import Tokens
from data.corpus import Message, Messages
from data.errors import Refusal


@dataclass(frozen=True)
class Score:
    """`readout` turns the logits for `tokens` into one number. The state at `position` varies."""

    model: LanguageModel
    tokens: Tokens
    position: int
    readout: Callable[[torch.Tensor], torch.Tensor]

    def __post_init__(self) -> None:
        if not self.model.takes(len(self.tokens)):
            raise Refusal(
                f"The conversation has {len(self.tokens):,} tokens, and {self.model.name} takes "
                f"{self.model.max_tokens:,}. Shorten it."
            )

    @classmethod
    def log_probability(
        cls, model: LanguageModel, prefix: Messages, query: str, answer: str
    ) -> "Score":
        """Of the whole answer, in the state at the context's last token: a store's `context`."""
        if any("Classification" in name for name in model.network.config.architectures or ()):
            raise Refusal(
                f"{model.name} has a reward head and predicts no tokens. Score its reward."
            )
        context = model.template.context(prefix, query)
        thought, reply = model.template.given(_given(answer))

        def readout(logits: torch.Tensor) -> torch.Tensor:
            chances = logits[0, -len(reply) - 1 : -1].log_softmax(dim=-1)
            return chances.gather(1, torch.tensor(reply, device=logits.device)[:, None]).sum()

        return cls(model, context + thought + reply, len(context) - 1, readout)

    @classmethod
    def reward(cls, model: LanguageModel, prefix: Messages, query: str, answer: str) -> "Score":
        """The head's output, in the state that it reads: at the last token that is no padding."""
        if (outputs := model.network.config.num_labels) != 1:
            raise Refusal(f"{model.name} has {outputs} outputs. Choose a model with one reward.")
        turns = (*prefix, Message("user", query), Message("assistant", _given(answer)))
        tokens = model.template.conversation(turns)
        read = [at for at, token in enumerate(tokens) if token != model.config.pad_token_id]
        return cls(model, tokens, read[-1], torch.sum)

    def shifted(self, layer: int, shift: torch.Tensor) -> torch.Tensor:
        """The score when `shift` (dim,) is added to the output of block `layer` at `position`."""
        self.model.check_layers([layer])
        tokens = torch.tensor([self.tokens], device=shift.device)
        here = torch.arange(len(self.tokens), device=shift.device) == self.position
        added = here[None, :, None] * shift
        with self.model.changing([layer], lambda _, output: output + added.to(output)):
            return self.readout(self.model.network(tokens, use_cache=False).logits)

    def spectrum(self, layer: int, k: int, **options: Any) -> tuple[float, Spectrum]:
        """The score, and its Hessian's spectrum. `options` go to `hessian_spectrum`."""
        network = self.model.network
        origin = torch.zeros(
            self.model.config.hidden_size, dtype=network.dtype, device=network.device
        )
        matvec = hessian_product(lambda shift: self.shifted(layer, shift), origin)
        return float(self.shifted(layer, origin)), hessian_spectrum(
            matvec, len(origin), k, **options
        )


def _given(answer: str) -> str:
    if not answer.strip():
        raise Refusal("The answer is empty, so there is nothing to score. Give its text.")
    return answer
