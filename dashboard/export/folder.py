"""An export's files, written together: none is replaced until all of them are whole."""

import json
from contextlib import ExitStack, suppress
from pathlib import Path

from dashboard.export.exhibit import MADE_BY, Files
from dashboard.export.latex import definitions
from data import Refusal, chunks

MACROS = "numbers.tex"


def write(files: Files, folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise Refusal(f"{folder} is a file. Give a folder to export to.")
    if taken := [name for name in files if (folder / name).is_dir()]:
        raise Refusal(f"{folder / taken[0]} is a folder. Move it, or export elsewhere.")
    with ExitStack() as stages:
        for name in sorted(files):
            stages.enter_context(chunks.staged(folder / name)).write_bytes(files[name])


def macros_file(files: Files, folder: Path) -> Files:
    """The macros of every figure that the folder will hold, be it from an earlier export."""
    sidecars = {path.name: path.read_bytes() for path in folder.glob("*.json") if path.is_file()}
    sidecars |= {name: content for name, content in files.items() if name.endswith(".json")}
    macros: dict[str, str] = {}
    for name in sorted(sidecars):
        own = _macros_in(sidecars[name])
        if shared := sorted(own.keys() & macros.keys()):
            raise Refusal(
                f"{name} and another figure in {folder} both define \\{shared[0]}. Rename one."
            )
        macros |= own
    return {MACROS: f"% Written by eps export.\n{definitions(macros)}".encode()}


def _macros_in(sidecar: bytes) -> dict[str, str]:
    with suppress(ValueError, TypeError, KeyError):  # the folder may hold other JSON
        if (said := json.loads(sidecar))["made_by"] == MADE_BY:
            return said["macros"]
    return {}
