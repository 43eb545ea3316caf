"""`eps export`, figure sets, and what a paper and a spreadsheet make of the files."""

import asyncio
import csv
import errno
import io
import json
import os
import re
import shlex
import subprocess
import zipfile
from dataclasses import asdict
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import core
import data
from core.study.gate import Gate
from dashboard import export
from dashboard.cli import main
from dashboard.export import folder, latex
from dashboard.export.headlines import macros_of
from dashboard.export.paper_figure import PaperFigure, Shown
from dashboard.export.spreadsheet import csv_bytes
from dashboard.figures import cards, drilldowns
from dashboard.pages.download import delivered, offers

pytestmark = [pytest.mark.xdist_group("dashboard"), pytest.mark.usefixtures("planted_results")]

AWKWARD = [r"a_b % & # $x$ {y} \z", "café ñ Łódź", "[1] ~^ <|> --", "=1+1", "a b", "a-b", "漢 ę"]
FIGURE_SET = """
store = "planted"
out = "figures"
format = "svg"
style = "paper.mplstyle"
greyscale = true

[settings]
layer = 4

[[figures]]
figure = "variance"
name = "shares"
width = "half"
settings = { layer = 8 }

[[figures]]
figure = "maps-layers"
layers = [8]
"""


def contents(path):
    return {file.name: file.read_bytes() for file in path.iterdir()}


def eps(*arguments):
    return main(["export", *map(str, arguments)])


def failing(result, arm):
    gate = asdict(Gate("Signal", "fail", 0.0, "It predicts nothing.", arm))
    return result.assign_attrs(gates=[*result.attrs["gates"], gate])


def test_with_no_figure_what_is_banked_is_exported_and_the_rest_is_named(tmp_path, capsys):
    results = tmp_path / "results"
    assert eps("planted", "--out", tmp_path / "none", "--results", results) == 1
    assert "eps compute planted --layer 8" in capsys.readouterr().err
    assert not (tmp_path / "none").exists()

    core.compute("planted", "variance", results=results)
    assert eps("planted", "--out", tmp_path / "out", "--results", results) == 0
    written = {"variance.pdf", "variance.csv", "variance.json", "numbers.tex"}
    written |= {"methods.tex", "references.bib"}
    assert set(contents(tmp_path / "out")) == written
    command = re.search(r"Not banked: frame\. Run:\n  (.*)", capsys.readouterr().out)[1]
    assert main(shlex.split(command)[1:]) == 0
    assert core.find("planted", "frame", results=results) is not None


def test_the_list_names_every_figure(capsys):
    assert eps("--list") == 0
    listed = {line.split()[0].partition(":")[0] for line in capsys.readouterr().out.splitlines()}
    assert listed == {*cards(), *drilldowns(), "compare-difference"}


@pytest.mark.parametrize("form", ["pdf", "svg", "png", "html"])
def test_two_exports_are_identical(form, tmp_path):
    for name in "ab":
        export.save("planted", "skew", out=tmp_path / name, format=form)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert not re.search(rb"CreationDate|dc:date", b"".join(contents(tmp_path / "a").values()))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("mapz", "Did you mean maps?"),
        ("trait-fit", "trait-fit:TRAIT"),
        ("trait-scores:nobody", "nobody"),
        ("maps:curved", "is not about one"),
        ("--layer 99", "99"),
        ("--set fold=query", "no setting 'fold'|has a setting 'fold'"),
        ("maps --set n_folds=1", "n_folds cannot be"),
        ("maps --set folds", "KEY=VALUE"),
        ("maps --against layer=8", "are the same"),
        ("compare-difference", "needs a second side"),
        ("maps maps", "Two figures"),
        ("maps-grouping", "nothing to show"),
        ("maps --style absent.mplstyle", "cannot be read"),
    ],
)
def test_a_bad_request_is_refused_and_writes_nothing(arguments, said, tmp_path, capsys):
    assert eps("planted", *arguments.split(), "--out", tmp_path / "out") == 1
    assert re.search(said, capsys.readouterr().err)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("font.sise: 8", "font.sise"),
        ("font.size: enormous", "font.size"),
        ("font.family: No Such Face", "not installed"),
        ("ytick.labelsize: 400", "smaller type"),
    ],
)
def test_a_style_that_cannot_be_followed_is_refused(line, said, tmp_path, capsys):
    (style := tmp_path / "own.mplstyle").write_text(line)
    assert eps("planted", "noise", "--style", style, "--out", tmp_path / "out") == 1
    assert said in capsys.readouterr().err


def test_a_figure_set_is_rebuilt_by_one_command_from_anywhere(tmp_path):
    (tmp_path / "paper.toml").write_bytes(FIGURE_SET.replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "paper.mplstyle").write_text("font.family: DejaVu Serif")
    assert eps(tmp_path / "paper.toml") == 0
    files = contents(tmp_path / "figures")
    shares, layers = (json.loads(files[f"{name}.json"]) for name in ("shares", "maps-layers"))
    assert (shares["settings"]["layer"], shares["width"]) == (8, "half")
    assert (layers["settings"]["layer"], set(layers["values"]["layer"])) == (4, {4, 8})
    assert b"DejaVuSerif" in files["shares.svg"]
    assert Image.open(io.BytesIO(files["shares.grey.png"])).mode == "L"


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('name = "shares"', 'name = "../shares"', "in figure 1, name cannot be"),
        ('width = "half"', "layer = 8", "in figure 1, there is no key 'layer'"),
        ("{ layer = 8 }", "{ rank = 8 }", "No read of variance has a setting 'rank'"),
        ('store = "planted"', "", "`store` is missing"),
        ('"svg"', "svg", "line 4"),
    ],
)
def test_a_faulty_figure_set_is_refused_by_its_fault(old, new, said, tmp_path, capsys):
    (tmp_path / "paper.toml").write_text(FIGURE_SET.replace(old, new))
    (tmp_path / "paper.mplstyle").touch()
    assert eps(tmp_path / "paper.toml") == 1
    assert said in capsys.readouterr().err


def test_a_comparison_holds_both_sides_and_their_paired_difference(tmp_path):
    export.save("planted", "maps", "compare-difference", out=tmp_path, against={"layer": 4})
    r2 = {layer: core.compute("planted", "maps", layer=layer)["r2"] for layer in (8, 4)}
    both = pd.read_csv(tmp_path / "compare-maps.csv").query("series.str.startswith('Held out')")
    for panel, layer in (("A: layer 8", 8), ("B: layer 4", 4)):
        np.testing.assert_allclose(both.loc[both["panel"] == panel, "value"], r2[layer])
    paired = json.loads((tmp_path / "compare-difference.json").read_text())
    by_arm = pd.DataFrame(paired["values"]).dropna(subset="arm")
    np.testing.assert_allclose(by_arm["value"], r2[4] - r2[8])
    assert [one["settings"]["layer"] for one in (paired, *paired["compared_with"])] == [8, 4]


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_a_failed_export_leaves_earlier_files_whole(fault, tmp_path, monkeypatch):
    folder.write_figures({"a.csv": b"1", "b.csv": b"2"}, tmp_path)
    before = contents(tmp_path)
    monkeypatch.setattr(os, "fsync", Mock(side_effect=[None, fault]))
    with pytest.raises(type(fault)):
        folder.write_figures({"a.csv": b"3", "b.csv": b"4"}, tmp_path)
    assert contents(tmp_path) == before


def test_macros_of_earlier_exports_stay_and_other_files_are_left_alone(tmp_path, capsys):
    (tmp_path / "notes.json").write_text("[1]")
    for name in ("skew", "variance"):
        export.save("planted", name, out=tmp_path, format="svg")
    numbers = (tmp_path / "numbers.tex").read_text()
    share = core.find("planted", "variance")["share"].sel(component="query").item()
    assert rf"\newcommand{{\epsVarianceShareQuery}}{{{share:.3f}}}" in numbers
    assert r"\epsSkewGapLow" in numbers
    (tmp_path / "numbers.tex").write_text("my own")
    assert eps("planted", "skew", "--format", "svg", "--out", tmp_path) == 1
    assert (tmp_path / "numbers.tex").read_text() == "my own"


def test_a_part_or_table_that_a_figure_has_no_longer_is_removed(tmp_path):
    written = export.figure("planted", "variance").sidecar()

    def write(*names):
        sidecar = json.dumps(written | {"files": names}).encode()
        folder.write_figures(dict.fromkeys(names, b"") | {"a.json": sidecar}, tmp_path)
        return set(contents(tmp_path)) - {"a.json", "numbers.tex", "methods.tex", "references.bib"}

    (tmp_path / "a-mine.pdf").touch()
    write("a.pdf", "a-part2.pdf", "a.table.tex", "a.grey.png")
    assert write("a.pdf") == {"a.pdf", "a-mine.pdf"}
    assert write("a.png") == {"a.pdf", "a.png", "a-mine.pdf"}


def test_every_headline_is_a_variable_of_its_read(planted_results):
    for name in (name for name, card in cards().items() if card.read in planted_results):
        for variable in cards()[name].macros:
            assert variable in planted_results[cards()[name].read], name


@pytest.mark.parametrize("arm", ["prefix_end", None])
def test_a_withheld_claim_is_in_no_file(arm, planted_results):
    result = failing(planted_results["channels"], arm).copy(deep=True)
    for name in ("rho1_squared", "channel_r2"):
        result[name].loc[{"arm": "prefix_end"}] = 0.7531
    shown = Shown("channels", cards()["channels"].of(result))
    files = PaperFigure.of(shown, style={"svg.fonttype": "none"}).files("svg")
    assert set(files) == {
        f"channels.{end}" for end in ("svg", "csv", "json", "table.tex", "table.csv")
    }
    for name, content in files.items():
        text = content.decode()
        assert name.endswith("svg") or not re.search(r"0\.753\b|0\.7531\b|\(0\.75\)", text), name
        assert name.endswith("json") or "Prefix end" not in text, name
    assert (
        "Withheld" in files["channels.svg"].decode() and b"Withheld" in files["channels.table.tex"]
    )
    macros = json.loads(files["channels.json"])["macros"]
    assert macros["epsChannelsCountPrefixEnd"] == r"\textbf{withheld}"
    assert macros["epsChannelsCountContext"].isdigit() == (arm is not None)


def test_a_number_that_its_read_does_not_certify_has_no_value(planted_results):
    result = planted_results["dependence"].copy(deep=True)
    result["certified"][:] = result["arm"] != "context"
    macros = macros_of("d", cards()["dependence"].of(result))
    assert {name for name, text in macros.items() if "withheld" in text} == {
        "epsDPHolmContextHsic",
        "epsDPHolmContextDcor",
    }


def test_text_stays_text_in_a_spreadsheet():
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t1", "a=b", 'é,\n"']
    content = csv_bytes(pd.DataFrame({"=name": texts, "value": -1 / 3}))
    heading, *rows = csv.reader(io.StringIO(content.decode("utf-8-sig"), newline=""))
    assert heading == ["'=name", "value"]
    assert [row[0] for row in rows] == [*(f"'{text}" for text in texts[:6]), *texts[6:]]
    assert {float(row[1]) for row in rows} == {-1 / 3}


@pytest.mark.latex
def test_latex_compiles_the_include_lines_tables_and_macros(planted_results, tmp_path):
    def renamed(result):
        if "trait" not in result.dims:
            return result
        return result.assign_coords(trait=[*AWKWARD, *result["trait"].values[len(AWKWARD) :]])

    body, macros = [], {}
    for name, card in cards().items():
        if card.read in planted_results:
            content = card.of(renamed(planted_results[card.read]))
            macros |= macros_of(name, content)
            if content.applies and (table := content.table()) is not None:
                body.append(latex.booktabs(table))
    paper = PaperFigure.of(
        Shown("lead", cards()["trait-r2"].of(renamed(planted_results["trait-r2"])))
    )
    folder.write_figures(paper.files(), tmp_path)
    sidecar = paper.sidecar()
    assert len(sidecar["macros"]) == 1 + sum(
        planted_results["trait-r2"].get(name + end, pd.Series()).size
        for name in cards()["trait-r2"].macros
        for end in ("", "_interval")
    )
    body += [
        rf"\begin{{figure}}{sidecar['latex']}\caption{{\epsLeadCaption}}\end{{figure}}",
        sidecar["latex_table"],
        r"\input{methods.tex}",
        latex.booktabs(pd.DataFrame({"Trait": AWKWARD, "R²": -0.5})),
        latex.booktabs(pd.DataFrame({"Line": range(120), "Text": ["a word " * 30, "one"] * 60})),
        r"\raggedright " + "\n".join(f"\\{name}{{}}" for name in macros),
    ]
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{graphicx,booktabs}\textwidth=5.5in\parindent=0pt"
        rf"\input{{numbers.tex}}{latex.definitions(macros)}\begin{{document}}\listoffigures "
        + "\n\n".join(body)
        + r"\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    for _ in range(2):  # the second reads the caption back from the list of figures
        log = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
        assert log.returncode == 0, log.stdout[-2000:]
    assert not re.findall(r"Overfull \\[hv]box \([1-9].*", log.stdout)
    read = subprocess.check_output(["pdftotext", "paper.pdf", "-"], cwd=tmp_path, text=True)
    assert r"b % & # $x$ {y} \z" in read and "[U+6F22]" in read and "=1+1" in read


def test_a_card_downloads_what_an_export_writes(planted_results, tmp_path):
    export.save("planted", "skew", out=tmp_path)
    offered = offers(cards()["skew"].of(planted_results["skew"]))
    for label, ending in (("PDF", "pdf"), ("CSV", "csv")):
        assert asyncio.run(delivered(offered[label])) == (
            f"skew-layer8-prefix-folds.{ending}",
            contents(tmp_path)[f"skew.{ending}"],
        )
    name, archive = asyncio.run(delivered(offered["All, for a paper"]))
    assert name == "skew-layer8-prefix-folds.zip"
    assert "skew-layer8-prefix-folds.table.tex" in zipfile.ZipFile(io.BytesIO(archive)).namelist()
    assert offers(cards()["skew"].of(failing(planted_results["skew"], None))) == {}


def test_the_examples_in_the_docs_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[3] / "docs/export.md").read_text()
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(example, names := {})
    assert "data:image/png" in names["lead"]._repr_html_()
    assert (tmp_path / "figures/variance.pdf").exists()


def test_methods_name_the_model_and_the_protocol_of_the_figures_in_the_folder(tmp_path):
    export.save("planted", "maps", out=tmp_path)
    export.save(
        "planted", "frame", out=tmp_path, folds="query", filter=("prefix_kind", "==", "block")
    )
    methods, bibliography = ((tmp_path / n).read_text() for n in ("methods.tex", "references.bib"))
    for fact in (
        "synthetic, with planted answers",
        "3,120 rows of width 24, from 200 prefixes and 160 queries",
        "6 folds that hold out prefixes",
        r"hold out queries; only rows where prefix\_kind == block",
        "199 draws",
    ):
        assert fact in methods
    cited = set(re.findall(r"\\cite\{(\w+)\}", methods))
    assert "ledoit2004covariance" in cited
    assert cited == set(re.findall(r"@\w+\{(\w+),", bibliography))
    macros = (tmp_path / "numbers.tex").read_text()
    assert r"{\epsMapsCorpusRows}{3,120}" in macros and r"\epsMapsDfContext" in macros
    caption = json.loads((tmp_path / "frame.json").read_text())["caption"]
    assert "hold out queries, only rows where prefix_kind == block" in caption


@pytest.mark.parametrize("name", ["methods.tex", "references.bib"])
def test_a_users_own_methods_or_references_are_kept(name, tmp_path):
    (tmp_path / name).write_text("mine")
    written = export.save("planted", "maps", out=tmp_path)
    assert (tmp_path / name).read_text() == "mine"
    assert tmp_path / f"eps-{name}" in written.files


def test_methods_name_the_other_layers_and_reads_that_a_figure_draws_on(tmp_path):
    (tmp_path / "paper.toml").write_text(
        'store = "planted"\nout = "."\nsettings = { layer = 8 }\n'
        '[[figures]]\nfigure = "maps-layers"\nlayers = [4, 8]\n'
        '[[figures]]\nfigure = "trait-r2"\n'
    )
    export.rebuild(tmp_path / "paper.toml")
    methods = (tmp_path / "methods.tex").read_text()
    assert "blocks 4 and 8" in methods and "cokernel" in methods


def test_methods_name_every_layer_of_a_grid_and_no_local_path(tmp_path):
    dataset = data.open_store("planted").dataset.load().assign_attrs(model="/home/someone/mine")
    data.write_store(dataset, tmp_path / "own.zarr")
    export.save(tmp_path / "own.zarr", "layer-grid", out=tmp_path / "out", quick=True)
    methods = (tmp_path / "out/methods.tex").read_text()
    assert "blocks 4 and 8" in methods and "activations of mine" in methods
    files = contents(tmp_path / "out").values()
    assert not any(b"someone" in one or b"order of the stores" in one for one in files)
