"""An export's files, written together: none is replaced until all of them are whole."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from dashboard.export.latex import definitions
from dashboard.export.methods import methods_files
from dashboard.export.paper_figure import MADE_BY, Files
from data import Refusal
from data.staging import staged

MACROS = "numbers.tex"
REPORT = "report.html"
HEADING = b"% Written by eps export."
SCRATCH = ".export-in-progress"


def write_report(report: bytes, folder: Path) -> list[Path]:
    _check_places([REPORT], folder)
    with staged(folder / REPORT) as stage:
        stage.write_bytes(report)
    return [folder / REPORT]


def write_figures(files: Files, folder: Path) -> list[Path]:
    """The macros go last, and their lock makes exports to one folder take turns."""
    _check_places([*files, MACROS], folder)
    with staged(folder / MACROS) as stage:
        sidecars = _sidecars(files, folder)
        stage.write_bytes(_headed(_macros(sidecars, folder), folder / MACROS))
        for name, text in methods_files(sidecars.values()).items():
            free = name if _is_ours(folder / name) else f"eps-{name}"  # papers have such files too
            files = files | {free: _headed(text, folder / free)}
        outdated = _outdated(files, folder)
        _replace(files, folder)
        for path in outdated:
            path.unlink()
    return [folder / name for name in [*files, MACROS]]


def _check_places(names: list[str], folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise Refusal(f"{folder} is a file. Give a folder to export to.")
    if taken := [name for name in names if (folder / name).is_dir()]:
        raise Refusal(f"{folder / taken[0]} is a folder. Move it, or export elsewhere.")


def _replace(files: Files, folder: Path) -> None:
    """A file that would not change keeps its time, so that build tools leave it alone."""
    changed = [
        name
        for name, content in files.items()
        if not (folder / name).exists() or (folder / name).read_bytes() != content
    ]
    (scratch := folder / SCRATCH).mkdir(exist_ok=True)  # a killed export may have left it
    try:
        for name in changed:
            with (scratch / name).open("wb") as file:
                file.write(files[name])
                file.flush()
                os.fsync(file.fileno())
        for name in changed:
            (scratch / name).replace(folder / name)
    finally:
        shutil.rmtree(scratch)


def _sidecars(files: Files, folder: Path) -> dict[str, dict[str, Any]]:
    """Those of every figure that the folder will hold, be it from an earlier export."""
    found = {path.name: path.read_bytes() for path in folder.glob("*.json") if path.is_file()}
    found |= {name: content for name, content in files.items() if name.endswith(".json")}
    return {name: said for name in sorted(found) if (said := _said(found[name]))}


def _is_ours(path: Path) -> bool:
    """Whether the place is free, or holds a file that an export's heading marks."""
    return not path.exists() or (path.is_file() and path.read_bytes().startswith(HEADING))


def _headed(text: str, path: Path) -> bytes:
    if not _is_ours(path):
        raise Refusal(f"{path} is not an export's. Move it, or export elsewhere.")
    return HEADING + b"\n" + text.encode()


def _macros(sidecars: dict[str, dict[str, Any]], folder: Path) -> str:
    macros: dict[str, str] = {}
    for name, said in sidecars.items():
        own = said.get("macros", {})
        if shared := sorted(own.keys() & macros.keys()):
            raise Refusal(
                f"{name} and another figure in {folder} both define \\{shared[0]}. Rename one."
            )
        macros |= own
    return definitions(macros)


def _outdated(files: Files, folder: Path) -> list[Path]:
    """Parts and tables that a figure had and has no longer. They would go on to mislead."""
    found = []
    for name in (name for name in files if name.endswith(".json") and (folder / name).exists()):
        before = _said((folder / name).read_bytes()).get("files", [])
        endings = (Path(_said(files[name])["files"][0]).suffix, ".table.tex", ".table.csv")
        own = [one for one in before if one.endswith(endings) and one not in files]
        proofs = (f"{Path(one).stem}.grey.png" for one in before)
        own += [one for one in proofs if one not in files]
        found += [
            path for path in folder.glob(f"{name.removesuffix('.json')}*") if path.name in own
        ]
    return found


def _said(sidecar: bytes) -> dict[str, Any]:
    with suppress(ValueError, TypeError, KeyError):  # the folder may hold other JSON
        if (said := json.loads(sidecar))["made_by"] == MADE_BY:
            return said
    return {}
