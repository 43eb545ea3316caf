"""The options by which a command names a language model, places it, and sets out its prompts."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dashboard.cli.shared.options import assignment

if TYPE_CHECKING:
    from core.model.language_model import LanguageModel
    from core.model.rendering import Rendering

WEIGHTS = ("revision", "adapter")
RENDERING = ("template", "default_system", "date", "template_option")


def add_device_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N (auto)")
    parser.add_argument(
        "--device-map",
        choices=["auto", "balanced", "balanced_low_0", "sequential"],
        help="spread a model that one GPU cannot hold over all of them",
    )


def add_model_options(parser: argparse.ArgumentParser, required: bool) -> None:
    add = parser.add_argument_group("the model").add_argument
    add("--model", required=required, help="hub name or folder of a causal model, or of an adapter")
    add("--revision", help="the hub's branch, tag or commit (main)")
    add("--adapter", help="hub name or folder of a PEFT adapter to apply")
    add(
        "--template",
        metavar="FORM",
        help="chat (the default); transcript, for 'User: … Assistant:'; none, for the texts alone; "
        "or a Jinja file",
    )
    add("--default-system", choices=["drop", "keep"], help="the template's own system turn (drop)")
    add("--date", metavar="YYYY-MM-DD", help="the day that the template is told (2025-07-01)")
    add(
        "--template-option",
        type=assignment,
        action="append",
        metavar="NAME=VALUE",
        help="a variable of the template, as in enable_thinking=false",
    )


def rendering_of(arguments: argparse.Namespace) -> "Rendering":
    from pydantic import ValidationError

    from core.model.rendering import Rendering

    given = {name: getattr(arguments, name) for name in ("default_system", "date")}
    given["template"] = arguments.template and _template(arguments.template)
    given["options"] = {name: _value(text) for name, text in arguments.template_option or ()}
    try:
        return Rendering(**{name: value for name, value in given.items() if value})
    except ValidationError as error:
        raise refusal_of(error, options="template_option") from error


def load_named(
    arguments: argparse.Namespace, rendering: "Rendering", precision: str, reward_head: bool = False
) -> "LanguageModel":
    from core.model.loading import load_model

    named = {name: getattr(arguments, name) for name in (*WEIGHTS, "device_map")}
    return load_model(
        arguments.model, arguments.device, precision, reward_head, rendering=rendering, **named
    )


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def refusal_of(error: Any, **flags: str) -> Exception:
    """A validation error in the command's words. `flags` names the options that differ."""
    from data.errors import Refusal

    first = error.errors()[0]
    name, cause = str(first["loc"][0]), first["msg"].removeprefix("Value error, ")
    return Refusal(f"{flag(flags.get(name, name))} {first['input']!s:.60}: {cause}.")


def _template(given: str) -> str:
    from core.model.rendering import NAMED
    from data.errors import Refusal

    if given in (*NAMED, "none") or "{{" in given:
        return "raw" if given == "none" else given
    try:
        return Path(given).read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise Refusal(
            f"--template {given} is no file that can be read. Give chat, transcript, none, or a "
            "Jinja file in UTF-8."
        ) from error


def _value(text: str) -> Any:
    """JSON, with Python's False too; anything else is text."""
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text
