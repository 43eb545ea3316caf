"""What each kind of `eps import` does, and says."""

import re
import resource
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dashboard.cli.shared.options import placing

if TYPE_CHECKING:
    import xarray as xr

    from data import Store


def arrays(given: Namespace) -> None:
    from data.importers.arrays import arrays_dataset

    # Each mapped file stays open, and there may be one for each batch.
    usual, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(usual, min(most, 2**16)), most))
    named = {"row": given.table, "prefix": given.prefixes, "query": given.queries}
    tables = {table: path for table, path in named.items() if path}
    # Packed arrays are unpacked beside the store, as the temporary folder may be in memory.
    scratch = next(folder for folder in _free(given).parents if folder.is_dir())
    rename = dict(given.rename)
    _write(
        given,
        lambda: arrays_dataset(given.source, given.layers, tables, rename, scratch).assign_attrs(
            _final_norm(given)
        ),
    )


def crossed(given: Namespace) -> None:
    from data.importers.crossed import crossed_dataset

    options = given.cell, given.layers, given.traits, given.final_norm_layer
    _write(given, lambda: crossed_dataset(given.source, *options))


def chunks(given: Namespace) -> None:
    from data.importers.resumable import write_resumably
    from data.importers.row_chunks import RowChunks

    out = _free(given)
    with _progress() as progress:
        source = RowChunks(given.source, given.layers, progress)
        write_resumably(source, out, given.overwrite, progress)
    _report(out)


def traits(given: Namespace) -> None:
    from data.attach import attach_traits
    from data.importers.traits import read_directions

    store = _store(given)
    with _progress():
        directions = read_directions(given.source, store.layers, store.dim, given.offset)
        store = attach_traits(store, directions, layer=given.layer, **placing(given))
    count = store.sizes["trait"]
    _attached(store, "traits", f"Traits imported: {len(directions):,}. {store.name} has {count:,}.")


def draws(given: Namespace) -> None:
    from data.attach import attach
    from data.importers.draws import draws_dataset

    store = _store(given)
    with _progress():
        added = draws_dataset(given.source, store, given.offset)
        store = attach(store, "draws", added, **placing(given))
    what = f"{store.sizes['draw']:,} draws of {store.sizes['drawn']:,} rows"
    what += f" at layer {str(store.layers_of('draws'))[1:-1]}"
    _attached(store, "draws", f"Attached {what} to {store.name}, in place of any of its own.")


def preferences(given: Namespace) -> None:
    from data.attach import attach_preferences

    store = attach_preferences(given.out, given.source, rule=given.rule, **placing(given))
    what = f"{store.sizes['pair']:,} pairs"
    _attached(store, "preference", f"Attached {what} to {store.name}, in place of any of its own.")


def labels(given: Namespace) -> None:
    from data.importers.labels import import_labels

    options = {"columns": given.label, "not_judged": given.not_judged, "rename": dict(given.rename)}
    store, notes = import_labels(given.out, given.source, **options, **placing(given))
    kept = {one.path.parent for one in store.attached.values() if one.path.match("label-*")}
    print(*notes, *(f"Labels are kept in {folder}" for folder in sorted(kept)), sep="\n")


def contrasts(given: Namespace) -> None:
    from data.importers.contrasts import import_contrasts

    store = import_contrasts(given.out, given.source, rename=dict(given.rename), **placing(given))
    counts = Counter(store.column("contrast_kind"))
    kinds = ", ".join(f"{count:,} of {kind!r}" for kind, count in counts.most_common(8))
    more = ", and others" * (len(counts) > 8)
    _attached(store, "contrast", f"Attached contrasts to {store.name}: {kinds}{more}.")


def sae(given: Namespace) -> None:
    from data.importers.sae import import_sae
    from data.store.dictionary import ENCODER

    options = {"layer": given.layer, "labels": given.labels, "neuronpedia": given.neuronpedia}
    with _progress():
        store = import_sae(given.out, given.source, **options, **placing(given))
    about = store.attrs["dictionary"]
    trained = f" It was trained on {about['model']}." if about["model"] else ""
    what = f"{store.sizes['feature']:,} features of layer {about['layer']}"
    _attached(store, ENCODER, f"Attached {what} to {store.name}.{trained}")


def fitted_map(given: Namespace) -> None:
    from core.jobs.map_import import import_map
    from data.store.maps import card_of, variable_of

    stem = re.sub(r"[^a-z0-9_]+", "-", given.source[0].resolve().stem.lower()).strip("-")
    name = given.name or f"imported-{stem}"
    rows = [(variable, "in", values.split(",")) for variable, values in given.rows]
    about = {"fitted_on": given.fitted_on, "rows": rows, "layer": given.layer, "arm": given.arm}
    with _progress():
        store = import_map(given.out, name, given.source, **about, **placing(given))
    card = card_of(store, name)
    sites = ", ".join(f"{arm} at layer {layer}" for arm, layer in card.sites)
    lines = [f"Attached the {card.kind} map '{name}' to {store.name}: {sites}."]
    lines.append(f"Choose it with --set map={name}")
    lines[-1] += f", or in Q4 and Q5 --set operator={name}" if card.kind == "ridge" else ""
    if not card.seen(store):
        lines.append("No score of it will be held out, as it is not known which rows it saw.")
        lines[-1] += "" if card.fitted_on else " Say so with --fitted-on."
    _attached(store, variable_of(name), "\n".join(lines))


def _final_norm(given: Namespace) -> dict[str, int]:
    return {} if given.final_norm_layer is None else {"final_norm_layer": given.final_norm_layer}


def _store(given: Namespace) -> "Store":
    import data

    return data.open_store(given.out, given.results)


def _attached(store: "Store", variable: str, message: str) -> None:
    print(f"{message}\nIt is kept at {store.attached[variable].path}")


def _free(given: Namespace) -> Path:
    from data.store.write import local_path, refuse_to_overwrite

    refuse_to_overwrite(out := local_path(given.out), given.overwrite)
    return out


def _write(given: Namespace, dataset_of: Callable[[], "xr.Dataset"]) -> None:
    import data

    out = _free(given)
    with _progress():
        data.write_store(dataset_of(), out, given.overwrite)
    _report(out)


def _report(out: Path) -> None:
    import data

    store = data.open_store(out)
    print(f"Wrote {out}: {store.describe()}.")
    if "eval_only" in store:
        apart = store.column("eval_only").astype(bool).sum()
        print(f"Rows that are eval_only, and never train: {apart:,}.")
    if "prefix_id" not in store:
        print("The rows have no prefix_id, so each distinct context is a group of its own.")
    if (last := store.attrs.get("final_norm_layer")) in store.layers:
        print(f"Layer {last} is marked as after the model's final norm. Traits are not read there.")
    for absent in store.attrs["left_out"]:
        print(f"Left out {absent}.")


@contextmanager
def _progress() -> Iterator[Callable[[str, int, int], None]]:
    """A bar that takes (words, done, total), and follows dask's copying by itself."""
    from dask.callbacks import Callback
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bars:
        bar = bars.add_task("Reading the files", total=None)

        def show(words: str, done: int, total: int) -> None:
            bars.update(bar, description=words, completed=done, total=total)

        def copied(key: Any, result: Any, graph: Any, state: Any, worker: Any) -> None:
            done = len(state["finished"])
            left = sum(len(state[stage]) for stage in ("ready", "waiting", "running"))
            show("Copying the states" if left else "Checking the store", done, done + left + 1)

        with Callback(posttask=copied):
            yield show
