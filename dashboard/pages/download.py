"""What a card offers for download: exactly the view shown, as figure or as data."""

import io
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import replace

from dashboard.export.exhibit import Exhibit, Files, Shown, stem_of
from dashboard.export.folder import MACROS
from dashboard.export.latex import definitions
from dashboard.figures import Figure
from dashboard.figures.kit.card import LAYERS, Content

File = tuple[str, bytes]


def offers(
    content: Content,
    figure: Callable[[], Figure] | None = None,
    name: str | None = None,
    others: Sequence[Content] = (),
) -> dict[str, Callable[[], File]]:
    """For each label, what makes its file. Nothing is drawn until one is called.

    A comparison gives its own `figure` and `name`, and the `others` that it shows.
    """
    card, made = content.card, content.whole.attrs
    if figure is not None:
        content = replace(content, card=replace(card, draw=lambda _: figure(), table=None))
    layer = "" if others or LAYERS in card.uses else f"-layer{made['settings']['layer']}"
    shown = Shown(name or stem_of(card.name, made.get("subject")) + layer, content, tuple(others))

    def offer(files_of: Callable[[Exhibit], Files]) -> Callable[[], File]:
        return lambda: _as_one(shown.name, files_of(Exhibit.of(shown)))

    return (
        {}
        if content.result is None
        else {
            "PDF": offer(lambda exhibit: exhibit.figure_files("pdf")),
            "SVG": offer(lambda exhibit: exhibit.figure_files("svg")),
            "PNG": offer(lambda exhibit: exhibit.figure_files("png")),
            "CSV": offer(Exhibit.values_file),
            "All, for a paper": offer(_for_a_paper),
        }
    )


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
