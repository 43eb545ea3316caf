"""A causal language model, and a way to read the outputs of its blocks."""

import hashlib
import inspect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
import transformers
import xxhash
from safetensors import SafetensorError
from transformers.utils.hub import cached_file, extract_commit_hash

from core.model.template import Template
from core.numerics.device import Device
from data.errors import Refusal

# A model's configuration could name kernels on the hub, which transformers would fetch and run.
OWN_KERNELS = {"attn_implementation": None, "experts_implementation": None}
REPORTING = {"output_loading_info": True, "ignore_mismatched_sizes": True}


@dataclass(frozen=True)
class LanguageModel:
    """`revision` is the hub's commit, or a hash of a folder's files."""

    network: Any
    tokenizer: Any
    name: str
    revision: str

    @property
    def config(self) -> Any:
        return self.network.config.get_text_config(decoder=True)

    @cached_property
    def blocks(self) -> torch.nn.ModuleList:
        for module in self.network.get_decoder().modules():
            is_list = isinstance(module, torch.nn.ModuleList)
            if is_list and len(module) == self.config.num_hidden_layers:
                return module
        raise Refusal(f"{self.name} has no single stack of blocks to read. Choose another model.")

    @cached_property
    def inputs(self) -> frozenset[str]:
        """The arguments that the network names. It may ignore others in silence."""
        return frozenset(inspect.signature(self.network.forward).parameters)

    @cached_property
    def stop_tokens(self) -> list[int]:
        """A base model may come with a chat template, and not list the token that ends its turn."""
        listed = self.network.generation_config.eos_token_id
        tokens = [*(listed if isinstance(listed, list) else [listed]), self.tokenizer.eos_token_id]
        tokens.append(Template(self.tokenizer).end_of_turn())
        return sorted({token for token in tokens if token is not None})

    @cached_property
    def max_tokens(self) -> int | None:
        """The longest sequence, where there is a limit."""
        rope = getattr(self.config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope":  # past this, a state depends on later tokens
            return rope["original_max_position_embeddings"]
        return getattr(self.config, "max_position_embeddings", None)

    def text(self, answer: Sequence[int]) -> str:
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return self.tokenizer.decode(answer, **options)

    def check_layers(self, layers: Sequence[int]) -> None:
        for layer in layers:
            if not 0 <= layer < len(self.blocks):
                raise Refusal(
                    f"{self.name} has no layer {layer}. Choose from 0 to {len(self.blocks) - 1}."
                )

    @contextmanager
    def reading(self, layers: Sequence[int]) -> Iterator[dict[int, torch.Tensor]]:
        """After each forward pass, the dictionary holds each block's output (n, tokens, dim).

        `hidden_states` would not do: its last entry comes after the final norm.
        """
        outputs: dict[int, torch.Tensor] = {}

        def keep(layer: int, _block: Any, _inputs: Any, output: Any) -> None:
            outputs[layer] = output if isinstance(output, torch.Tensor) else output[0]

        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(self.blocks[layer].register_forward_hook(partial(keep, layer)))
            yield outputs

    @contextmanager
    def adding(self, layer: int, shift: torch.Tensor) -> Iterator[None]:
        """Add `shift` (n, tokens, dim) to a block's output, before any other hook reads it."""

        def add(_block: Any, _inputs: Any, output: Any) -> Any:
            if isinstance(output, torch.Tensor):
                return output + shift.to(output.dtype)
            return (output[0] + shift.to(output[0].dtype), *output[1:])

        with self.blocks[layer].register_forward_hook(add, prepend=True):
            yield


def load_model(
    name: str,
    device: str = "auto",
    precision: str = "auto",
    reward_head: bool = False,
    commit: str | None = None,
    quantized: bool = True,
) -> LanguageModel:
    """By hub name or folder. `auto` precision is float32 on a CPU, the weights' own on a GPU.

    Quantized weights may run on kernels from the hub, and load only if `quantized` allows it.
    """
    kind = "AutoModelForSequenceClassification" if reward_head else "AutoModelForCausalLM"
    place = Device.named(device).torch_name
    folder = Path(name).expanduser()
    # In full: from another folder, models/mine would be taken for somebody's model on the hub.
    name = str(folder.resolve()) if folder.is_dir() else name
    dtype = "float32" if (precision, place) == ("auto", "cpu") else precision
    where = {"revision": commit, "trust_remote_code": False}
    try:
        config = transformers.AutoConfig.from_pretrained(name, **where)
        _refuse_encoders(config)
        if not quantized and _is_quantized(config):
            raise ValueError("it is quantized, and may fetch code to run, so you must name it")
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **where)
        if not tokenizer("a", add_special_tokens=False).input_ids:
            raise ValueError("it has no tokenizer")
        network, report = getattr(transformers, kind).from_pretrained(
            name, config=config, dtype=dtype, **where, **OWN_KERNELS, **REPORTING
        )
        # transformers fills these with random numbers.
        if unfilled := {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}:
            raise ValueError(f"it has no weights for {min(unfilled)}, of the stated size")
        network = network.to(place).eval().requires_grad_(False)
    except torch.OutOfMemoryError as error:
        raise Refusal(
            f"{name} does not fit on {place}. Choose another --device, or a narrower --precision."
        ) from error
    except (OSError, ValueError, ImportError, RuntimeError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise Refusal(
            f"Cannot load {name}: {cause}. Give the hub name or the folder of a causal language "
            f"model{' with a reward head' if reward_head else ''}."
        ) from error
    revision = _hash_folder(folder) if folder.is_dir() else commit or _commit(name)
    return LanguageModel(network, tokenizer, name, revision)


def _refuse_encoders(config: Any) -> None:
    """transformers loads BERT and BART as causal models too."""
    masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    if config.is_encoder_decoder or (masked and not getattr(config, "is_decoder", False)):
        raise ValueError("it is an encoder, or has one")


def _is_quantized(config: Any) -> bool:
    parts = config, config.get_text_config(decoder=True)
    return any(getattr(part, "quantization_config", None) is not None for part in parts)


def _commit(name: str) -> str:
    return extract_commit_hash(cached_file(name, "config.json"), None) or "unknown"


def _hash_folder(folder: Path) -> str:
    digest = xxhash.xxh3_128()
    for path in sorted(filter(Path.is_file, folder.iterdir())):
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return f"xxh128:{digest.hexdigest()}"
