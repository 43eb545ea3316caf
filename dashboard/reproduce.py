"""The Python and the shell command that compute a result again."""

import shlex
from typing import Any

from core.jobs.request import Request
from dashboard.choices import spelt

BUILT_IN = ("demo", "planted")


def python_for(request: Request) -> str:
    named = {"layer": request.settings.layer, **changed_settings(request)}
    named["results"] = str(request.bank.root)
    keywords = ", ".join(f"{name}={value!r}" for name, value in named.items())
    return f"core.compute({_source(request)!r}, {request.read_name!r}, {keywords})"


def command_for(request: Request) -> str:
    words = ["eps", "compute", _source(request), request.read_name]
    words += ["--layer", str(request.settings.layer)]
    for name, value in changed_settings(request).items():
        words += ["--set", f"{name}={spelt(value)}"]
    return shlex.join([*words, "--results", str(request.bank.root)])


def changed_settings(request: Request) -> dict[str, Any]:
    """Those that are not at their defaults, but for the layer."""
    return request.settings.model_dump(mode="json", exclude_defaults=True, exclude={"layer"})


def _source(request: Request) -> str:
    return request.store_name if request.store_name in BUILT_IN else str(request.store_path)
