"""What a card offers for download: exactly the view shown, as figure or as data."""

import io
import zipfile
from collections.abc import Callable, Sequence

from dashboard.export.exhibit import Exhibit, Files, Shown, stem_of
from dashboard.export.folder import MACROS
from dashboard.export.latex import definitions
from dashboard.export.spreadsheet import csv_bytes
from dashboard.figures.kit.card import LAYERS, Content

File = tuple[str, bytes]


def offers(content: Content, others: Sequence[Content] = ()) -> dict[str, Callable[[], File]]:
    """For each label, what makes its file. Nothing is drawn until one is called.

    A comparison gives the `others` that it shows.
    """
    if content.result is None:
        return {}
    card, made = content.card, content.whole.attrs
    layer = "" if others or LAYERS in card.uses else f"-layer{made['settings']['layer']}"
    shown = Shown(stem_of(card, made.get("subject")) + layer, content, tuple(others))

    def offer(files_of: Callable[[Exhibit], Files]) -> Callable[[], File]:
        return lambda: _as_one(shown.name, files_of(Exhibit.of(shown)))

    return {
        "PDF": offer(lambda exhibit: exhibit.figure_files("pdf")),
        "SVG": offer(lambda exhibit: exhibit.figure_files("svg")),
        "PNG": offer(lambda exhibit: exhibit.figure_files("png")),
        "CSV": offer(_data),
        "All, for a paper": offer(_for_a_paper),
    }


def _data(exhibit: Exhibit) -> Files:
    """The plotted values, or the table of a card that has no figure."""
    if exhibit.scene.panels or exhibit.table is None:
        return exhibit.values_file()
    return {f"{exhibit.shown.name}.table.csv": csv_bytes(exhibit.table)}


def _for_a_paper(exhibit: Exhibit) -> Files:
    macros = definitions(exhibit.sidecar()["macros"]).encode()
    return exhibit.files(greyscale=True) | {f"{exhibit.shown.name}.{MACROS}": macros}


def _as_one(name: str, files: Files) -> File:
    if len(files) == 1:
        return next(iter(files.items()))
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for file, content in files.items():
            archive.writestr(zipfile.ZipInfo(file), content, zipfile.ZIP_DEFLATED)
    return f"{name}.zip", buffer.getvalue()
