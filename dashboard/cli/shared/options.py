"""Options that several commands share."""

import argparse
from typing import Any

STORE_HELP = "a zarr store (a folder, a .zip or a URL), or demo, demo-base or planted"


def add_work_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", default="auto", help="auto (a GPU if there is one), cpu, cuda or cuda:N"
    )
    parser.add_argument(
        "--scheduler",
        metavar="ADDR",
        help="run on this dask scheduler, whose workers see the same files",
    )
    add_results_option(parser)


def add_results_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--results",
        metavar="DIR",
        help="where results are banked (default: EPS_RESULTS, else your data folder)",
    )


def key_values(texts: list[str], option: str) -> dict[str, str]:
    """The KEY=VALUE arguments of an option."""
    from data.errors import Refusal

    if malformed := [text for text in texts if "=" not in text]:
        raise Refusal(f"{option} takes KEY=VALUE, not {malformed[0]!r}.")
    return dict(text.split("=", 1) for text in texts)


def assignment(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError("give two parts, joined by =")
    return name, value


def placing(given: argparse.Namespace) -> dict[str, Any]:
    """Where an attachment goes."""
    return {"results": given.results, "beside": given.beside, "overwrite": given.overwrite}
