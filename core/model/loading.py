"""Load a language model from the hub or a folder, and refuse one that would give wrong states."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from core.model.hub import Repository, base_and_adapter, without_adapter
from core.model.language_model import LanguageModel
from core.model.rendering import Rendering
from core.numerics.device import Device
from data.errors import Refusal

# A model's configuration could name kernels on the hub, which transformers would fetch and run.
OWN_KERNELS = {"attn_implementation": None, "experts_implementation": None}


def load_model(
    name: str,
    device: str = "auto",
    precision: str = "auto",
    reward_head: bool = False,
    *,
    revision: str | None = None,
    adapter: str | None = None,
    adapter_revision: str | None = None,
    device_map: str | None = None,
    rendering: Rendering | None = None,
    quantized: bool = True,
) -> LanguageModel:
    """Load a causal language model for inference.

    Parameters
    ----------
    name
        A hub name or a folder: of a model, of a PEFT adapter, or of both together.
    device
        `auto`, `cpu`, `cuda` or `cuda:N`.
    precision
        `auto` is float32 on a CPU, and that of the weights on a GPU.
    reward_head
        Load it as a sequence classifier.
    revision
        The hub's branch, tag or commit.
    adapter, adapter_revision
        A PEFT adapter to apply: its hub name or folder, and its branch, tag or commit.
    device_map
        `auto`, `balanced` or `sequential` spreads the blocks over all GPUs.
    rendering
        How conversations are set out; by default with the model's chat template.
    quantized
        Whether to allow quantized weights, which may run on kernels from the hub.

    Returns
    -------
    LanguageModel
        The network, with its tokenizer and template.

    Examples
    --------
    >>> model = load_model("EleutherAI/pythia-70m", revision="step1000")  # doctest: +SKIP
    """
    kind = "AutoModelForSequenceClassification" if reward_head else "AutoModelForCausalLM"
    place = Device.named(device).torch_name
    if device_map and device != "auto":
        raise Refusal("A device map chooses the devices itself. Leave out --device.")
    dtype = "float32" if (precision, place) == ("auto", "cpu") else precision
    try:
        added = Repository.named(adapter, adapter_revision) if adapter else None
        base, added = base_and_adapter(Repository.named(name, revision), added)
        if added:
            import peft  # noqa: F401  Without it, transformers passes over an adapter in silence.
        where = {"revision": base.revision, "trust_remote_code": False}
        config = transformers.AutoConfig.from_pretrained(base.name, **where)
        _refuse_encoders(config)
        if not quantized and _is_quantized(config):
            raise ValueError("it is quantized, and may fetch code to run, so you must name it")
        tokenizer = _tokenizer(added if added and added.file("tokenizer_config.json") else base)
        with without_adapter(base) if added == base else nullcontext(base.name) as weights:
            network, report = getattr(transformers, kind).from_pretrained(
                weights,
                config=config,
                dtype=dtype,
                device_map=device_map,
                ignore_mismatched_sizes=True,  # the report names them
                output_loading_info=True,
                **where | OWN_KERNELS,
            )
        _refuse_unfilled(report)
        if added:
            _adapt(network, added, len(tokenizer))
        network = (network if device_map else network.to(place)).eval().requires_grad_(False)
    except torch.OutOfMemoryError as error:
        raise Refusal(
            f"{name} does not fit on {place}. Spread it over several GPUs with a device map, or "
            "choose another device."
        ) from error
    except (OSError, ValueError, ImportError, RuntimeError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise Refusal(
            f"Cannot load {name}{f' at {revision}' if revision else ''}: {cause}. Give the hub "
            f"name or the folder of a causal language model"
            f"{' with a reward head' if reward_head else ''}."
        ) from error
    model = LanguageModel(network, tokenizer, base.name, base.fingerprint())
    if added:
        model = replace(model, adapter=added.name, adapter_revision=added.fingerprint())
    model = model.rendered(rendering or Rendering())
    model.template.check_options()
    return model


def _tokenizer(source: Repository) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        source.name, revision=source.revision, trust_remote_code=False
    )
    if not tokenizer("a", add_special_tokens=False).input_ids:
        raise ValueError("it has no tokenizer")
    return tokenizer


def _adapt(network: Any, adapter: Repository, vocabulary: int) -> None:
    if vocabulary > network.get_input_embeddings().num_embeddings:  # it was tuned with new tokens
        network.resize_token_embeddings(vocabulary, mean_resizing=False)
    report = network.load_adapter(adapter.name, adapter_kwargs={"revision": adapter.revision})
    _refuse_unfilled(report.to_dict())
    if report.unexpected_keys:
        raise ValueError(f"it has no place for the adapter's {min(report.unexpected_keys)}")


def _refuse_unfilled(report: dict[str, Any]) -> None:
    """transformers fills missing weights with random numbers."""
    if unfilled := {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}:
        raise ValueError(f"it has no weights for {min(unfilled)}, of the stated size")


def _refuse_encoders(config: Any) -> None:
    """transformers loads BERT and BART as causal models too."""
    masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    if config.is_encoder_decoder or (masked and not getattr(config, "is_decoder", False)):
        raise ValueError("it is an encoder, or has one")


def _is_quantized(config: Any) -> bool:
    parts = config, config.get_text_config(decoder=True)
    return any(getattr(part, "quantization_config", None) is not None for part in parts)
