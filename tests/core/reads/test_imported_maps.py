"""Imported maps: each predicts by its own rule, and is scored only on rows that are new to it."""

import numpy as np
import pytest
import torch
from sklearn.metrics import r2_score
from sklearn.metrics.pairwise import rbf_kernel

import core
import data
from core.jobs.map_import import import_map
from core.jobs.request import Request
from core.study.imported import NEW_ROWS, imported_rule
from dashboard.cli import main
from dashboard.export.paper_figure import PaperFigure, Shown
from dashboard.figures.kit.card import cards
from data import Refusal
from data.demo.worlds import crossed_world

D, LAYER = 5, 3
WORLD = crossed_world(24, 12, D, seed=1)
WORLD.prefix_end[20] = WORLD.prefix_end[0]  # one prefix under two ids
RNG, X = np.random.default_rng(0), WORLD.context + 3
W = np.diag([0.8, 0.6, -0.5, 0.3, 0.0]) + 0.2 * np.eye(D, k=1)
B, XMU, XSD = RNG.standard_normal(D), X.mean(axis=0), X.std(axis=0) * [1, 2, 3, 4, 5]
Y = X @ W.T + B + 0.2 * WORLD.noise()
TRAINED = WORLD.prefix < 8
NEW = ~TRAINED & (WORLD.prefix != 20)
QUICK = {"quick": True, "n_folds": 3}
OPERATOR_READS = (
    "kernel",
    "cokernel",
    "singular",
    "eigen",
    "invariant",
    "fixed-point",
    "trait-gain",
)

pytestmark = pytest.mark.xdist_group("imported maps")


def dataset():
    drawn = np.arange(0, len(X), 4)
    draws = (X @ W.T + B)[drawn, None] + 0.2 * np.random.default_rng(1).normal(size=(72, 5, D))
    more = {"part": ("row", np.where(TRAINED, "train", "rest")), "drawn_row": ("drawn", drawn)}
    more |= {"given": ("row", np.where(WORLD.prefix >= 18, "test", "train"))}
    more |= {"draws": (("layer", "drawn", "draw", "dim"), draws[None])}
    built = WORLD.dataset(Y, {"a": np.eye(D)[0], "b": np.ones(D)}, LAYER, **more)
    return built.assign(context=built["context"] + 3)


def save(path, **fields):
    tensors = {
        k: torch.from_numpy(v) if isinstance(v, np.ndarray) else v for k, v in fields.items()
    }
    torch.save(tensors, path)
    return path


def ridge_file(folder, weight=W, **more):
    fields = {
        "W": (weight * XSD).T,
        "xmu": XMU,
        "xsd": XSD,
        "ymu": weight @ XMU + B,
        "layer": LAYER,
    }
    return save(folder / "ridge.pt", **fields | more)


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    """By name: a map's file, and its own rule."""
    folder = tmp_path_factory.mktemp("maps")
    (folder / "crossed").mkdir()
    for arm in ("context", "query_avg"):
        np.save(folder / f"crossed/W_arm_{arm}_L{LAYER}.npy", W)
        np.save(folder / f"crossed/b_arm_{arm}_L{LAYER}.npy", B)
    torch.manual_seed(0)
    nn, ymu = torch.nn, Y.mean(axis=0)
    net = nn.Sequential(nn.Linear(D, 7), nn.GELU(), nn.Linear(7, D)).double()
    mlp = {"state_dict": net.state_dict(), "width": 7, "xmu": XMU, "xsd": XSD / 5, "ymu": ymu}
    marks, whitening = X[TRAINED][::2], np.triu(RNG.standard_normal((48, 48))) / 9 + np.eye(48)

    def features(x):
        return rbf_kernel(x, marks, gamma=0.02) @ whitening

    dual = np.linalg.lstsq(features(X[TRAINED]), Y[TRAINED] - ymu, rcond=1e-4)[0]
    kernel = {"landmarks": marks, "inv_sqrt": whitening, "W_dual": dual, "gamma": 0.02, "ymu": ymu}
    return {
        "standard": (ridge_file(folder), lambda x: (x - XMU) / XSD @ (W * XSD).T + W @ XMU + B),
        "raw": (folder / "crossed", lambda x: x @ W.T + B),
        "net": (
            save(folder / "mlp.pt", **mlp),
            lambda x: net(torch.from_numpy((x - XMU) / (XSD / 5))).detach().numpy() + ymu,
        ),
        "kernel": (save(folder / "krr.pt", **kernel), lambda x: features(x) @ dual + ymu),
    }


@pytest.fixture(scope="module")
def store(saved, forms):
    path = str(saved(dataset()).path)
    for name, (source, _) in forms.items():
        about = ["--fitted-on", path, "--rows", "part=train", "--layer", str(LAYER)]
        assert main(["import", "map", str(source), "--out", path, "--name", name, *about]) == 0
    return import_map(path, "stranger", [forms["standard"][0]])


def gate(result, name):
    return next(gate for gate in core.gates_of(result) if gate.name == name)


def r2(rule, rows):
    return r2_score(Y[rows], rule(X[rows]), multioutput="variance_weighted")


@pytest.mark.parametrize("device", ["cpu", "torch:cpu"])
@pytest.mark.parametrize("name", ["standard", "raw", "net", "kernel"])
def test_each_form_predicts_what_its_own_rule_predicts(store, forms, name, device):
    study = Request.of(store, "components", map=name, device=device).study()
    predicted = imported_rule(study, "context")(study.contexts.take(np.arange(len(X))))
    np.testing.assert_allclose(study.answers.raw(predicted), forms[name][1](X), atol=1e-8)


def test_the_ladder_scores_each_map_on_the_groups_that_it_has_not_seen(store, forms):
    result = core.compute(store, "ladder", arms="context", **QUICK).sel(arm="context")
    for name, (_, rule) in forms.items():
        rung = result.sel(rung=name)
        assert rung["r2"] == pytest.approx(r2(rule, NEW))
        assert rung["overlap"] == pytest.approx(9 / 24)
        assert np.isnan(rung["r2_unseen"]) and rung["overlap_unseen"] == 1  # it met every query
        np.testing.assert_array_equal(rung["row_error"].notnull(), NEW)
    errors, total = result["row_error"].sel(rung="ridge")[NEW], Y[NEW].var(axis=0).sum()
    assert rung["r2_ridge_same_rows"] == pytest.approx(1 - errors.mean().item() / total, abs=1e-6)
    assert rung["imported_gain"] == pytest.approx((rung["r2"] - rung["r2_ridge_same_rows"]).item())
    unknown = result.sel(rung="stranger")
    assert np.isnan(unknown["r2"]) and np.isnan(unknown["overlap"])
    assert unknown["r2_not_held_out"] == pytest.approx(r2(forms["raw"][1], slice(None)))


def test_a_read_of_predictions_leaves_out_the_overlap_and_reports_it(store, forms):
    result = core.compute(store, "trait-r2", map="kernel", group_by="id", **QUICK)
    expected = r2_score(Y[NEW, 0], forms["kernel"][1](X[NEW])[:, 0])
    assert result["arm"].values.tolist() == ["context"]
    assert result["r2"].sel(trait="a").item() == pytest.approx(expected)
    assert gate(result, NEW_ROWS).value == pytest.approx(9 / 24)
    given = core.compute(store, "components", map="raw", folds="given", **QUICK)
    assert given["arm"].values.tolist() == ["context", "query_averaged"]
    assert (gate(given, NEW_ROWS).status, gate(given, NEW_ROWS).value) == ("caution", 1 / 6)
    noise = core.compute(store, "noise", map="kernel", **QUICK)
    drawn = NEW & (np.arange(len(X)) % 4 == 0)
    assert noise["r2_drawn"].item() == pytest.approx(r2(forms["kernel"][1], drawn))


@pytest.mark.parametrize("settings", [{"map": "stranger"}, {"map": "net", "folds": "query"}])
def test_without_new_rows_there_is_no_held_out_score(store, settings):
    with pytest.raises(Refusal, match="no score of it is held out"):
        core.compute(store, "trait-r2", **settings, **QUICK)
    assert core.compute(store, "jensen", **settings, **QUICK)["verdict"] == "withheld"


def test_jensen_measures_the_gap_of_an_imported_map(store, forms):
    result, f = core.compute(store, "jensen", map="kernel", **QUICK), forms["kernel"][1]
    clouds = X.reshape(24, 12, D)
    gaps = [np.linalg.norm(f(c).mean(axis=0) - f(c.mean(axis=0)[None])) for c in clouds]
    np.testing.assert_allclose(result["gap"], np.where(NEW[::12], gaps, np.nan))
    assert result["verdict"] != "curved" and gate(result, "Floor").status == "caution"
    assert core.compute(store, "jensen", map="raw", **QUICK)["verdict"] == "none"


@pytest.fixture(scope="module")
def of_operator(store):
    return {
        read: core.compute(store, read, operator="standard", **QUICK) for read in OPERATOR_READS
    }


def test_q4_and_q5_study_the_imported_operator(of_operator):
    found = {read: result.sel(arm="context") for read, result in of_operator.items()}
    written, values, _ = np.linalg.svd(W)
    np.testing.assert_allclose(found["singular"]["singular_value"], values, atol=1e-12)
    np.testing.assert_allclose(found["kernel"]["gain"], values, atol=1e-12)
    np.testing.assert_allclose(found["eigen"]["eigenvalue_real"], np.diag(W), atol=1e-12)
    np.testing.assert_allclose(found["fixed-point"]["point"], np.linalg.solve(np.eye(D) - W, B))
    np.testing.assert_allclose(found["trait-gain"]["gain"].sel(trait="a"), 0.8)
    outside = 1 - np.cumsum(written[0] ** 2)[:4]
    np.testing.assert_allclose(
        found["cokernel"]["fraction"].sel(trait="a")[:4], outside, atol=1e-12
    )
    values, vectors = np.linalg.eig(W.T)
    g = vectors[:, values.argmax()]
    residual = np.linalg.norm((Y - X @ W.T - B)[NEW] @ g) / np.linalg.norm((X - XMU)[NEW] @ g)
    assert found["eigen"]["residual"][0] == pytest.approx(residual)
    assert found["invariant"]["leakage"].max() < 0.2


def test_an_imported_map_is_scored_along_its_own_directions(store, forms):
    result = core.compute(store, "directions", map="raw", operator="raw", kind="written", **QUICK)
    top = np.linalg.svd(W @ (X - X.mean(axis=0)).T, full_matrices=False)[0][:, 0]
    expected = r2_score(Y[NEW] @ top, forms["raw"][1](X[NEW]) @ top)
    assert result["r2"].sel(arm="context", direction=1) == pytest.approx(expected)


def test_a_map_of_another_arm_is_studied_on_that_arm_alone(saved, tmp_path):
    store = import_map(saved(dataset()), "bare", [ridge_file(tmp_path)], arm="bare_query")
    result = core.compute(store, "singular", operator="bare", **QUICK)
    assert result["arm"].values.tolist() == ["bare_query"]
    with pytest.raises(Refusal, match="reads bare_query, not context"):
        Request.of(store, "jensen", map="bare")


def test_no_gate_that_needs_refits_passes(of_operator):
    statuses = {g.name: g.status for one in of_operator.values() for g in core.gates_of(one)}
    assert statuses["Stable eigenvalues"] == "fail" and "Permutation null" not in statuses
    for name in ("Spectrum null", "Spectrum clear of 1", "Steady fixed point", "Penalty reach"):
        assert statuses[name] == "caution"
    assert not of_operator["eigen"]["certified"].any()
    assert of_operator["singular"]["null_band"].isnull().all()
    assert of_operator["fixed-point"]["point_interval"].isnull().all()


def test_every_card_reads_an_imported_map(store, of_operator):
    results = of_operator | {
        "ladder": core.compute(store, "ladder", arms="context", **QUICK),
        "jensen": core.compute(store, "jensen", map="kernel", **QUICK),
    }
    for card in (card for card in cards().values() if card.read in results):
        if (content := card.of(results[card.read])).applies:
            assert PaperFigure.of(Shown(card.name, content)).files("svg")
            assert "n/a" not in (content.reading() or ""), card.name


def test_the_key_follows_the_content_and_a_wrong_map_is_withheld(saved, tmp_path):
    path = saved(dataset()).path
    import_map(path, "mine", [ridge_file(tmp_path)])
    right = core.compute(path, "trait-gain", operator="mine", **QUICK)
    assert right["certified"].all()
    assert [gate(right, n).status for n in ("Imported map", "Held-out signal")] == ["caution"] * 2
    import_map(path, "mine", [ridge_file(tmp_path, -2 * W)], overwrite=True)
    wrong = core.compute(path, "trait-gain", operator="mine", **QUICK)
    np.testing.assert_allclose(wrong["gain"], 2 * right["gain"])
    assert (wrong["verdict"] == "withheld").all()


@pytest.mark.parametrize("shared", ["prefix_end", "prefix_text", "context", "nothing"])
def test_another_store_is_compared_by_content_and_never_by_id(saved, tmp_path, shared):
    texts = [f"text {0 if n == 20 else n}" for n in range(24)]
    ours = dataset().assign(prefix_text=("prefix", texts))
    kept = ["context", "answer", *(["prefix_id", "prefix"] * (shared != "context"))]
    theirs = ours[[*kept, *([shared] * shared.startswith("prefix"))]].isel(row=TRAINED)
    if shared == "nothing":
        theirs["prefix_text"] = "prefix", [""] * 24
    theirs = theirs.map(lambda v: v.astype("f2") if "dim" in v.dims else v)
    if shared != "context":
        theirs["prefix_id"] = "row", np.roll(ours["prefix"], 10)[WORLD.prefix[TRAINED]]
        theirs["prefix"] = np.roll(ours["prefix"], 10)
    store = saved(ours[kept] if shared == "context" else ours)
    import_map(store, "far", [ridge_file(tmp_path)], fitted_on=saved(theirs))
    result = core.compute(store, "singular", operator="far", **QUICK)
    expected = {"context": 8 / 24, "nothing": None}.get(shared, 9 / 24)
    assert gate(result, NEW_ROWS).value == pytest.approx(expected)
    assert gate(result, "Imported map").status == "caution"


def test_the_same_rows_captured_again_are_not_taken_for_new_ones(saved, tmp_path):
    ours = dataset()[["context", "answer"]]
    store, again = saved(ours), saved(ours * 1.01)
    import_map(store, "again", [ridge_file(tmp_path)], fitted_on=again)
    assert Request.of(store, "components", map="again").study().overlap.seen is None


def test_a_map_of_single_turns_has_seen_the_empty_prefix_and_its_own_queries(saved, tmp_path):
    ours = dataset().assign(
        prefix_text=("prefix", ["", *map(str, range(23))]),
        query_text=("query", list("abcdefghijkl")),
    )
    theirs = ours[["context", "answer", "query_id", "query_text"]].isel(row=[0, 1, 2])
    store, source = saved(ours), saved(theirs.assign_attrs(single_turns=1))
    import_map(store, "turns", [ridge_file(tmp_path)], fitted_on=source)
    for folds, share in (("prefix", 2 / 24), ("query", 3 / 12)):
        study = Request.of(store, "components", map="turns", folds=folds).study()
        assert study.overlap.share == pytest.approx(share)


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ({"weight": W, "W": np.eye(D + 1)}, {}, "this store's width"),
        ({"layer": 9}, {}, "fitted at layer 9"),
        ({"layer": None}, {}, "Give --layer"),
        ({}, {"layer": 9}, "at layer 3"),
        ({"xsd": XSD * 0}, {}, "above 0"),
        ({"ymu": B * np.nan}, {}, "not finite"),
        ({}, {"arm": "stitch"}, "of the arm 'stitch'"),
        ({}, {"rows": ["part", "==", "train"]}, "need their store"),
    ],
)
def test_a_map_that_does_not_fit_is_refused(store, tmp_path, fields, options, message):
    with pytest.raises(Refusal, match=message):
        import_map(store, "bad", [ridge_file(tmp_path, **fields)], **options)
    assert "map.bad" not in data.open_store(store)


@pytest.mark.parametrize(
    ("read", "settings", "message"),
    [
        ("singular", {"operator": "net"}, "Choose from: fitted, raw, standard, stranger"),
        ("singular", {"operator": "raw", "basis": 2}, "ambient"),
        ("singular", {"operator": "standard", "arms": "bare_query"}, "reads context"),
        ("jensen", {"map": "maps/ridge.pt"}, "map cannot be"),
        ("ladder", {"imported": "net,nothing"}, "imported cannot be 'nothing'"),
    ],
)
def test_a_map_is_chosen_by_its_name_alone(store, read, settings, message):
    with pytest.raises(Refusal, match=message):
        Request.of(store, read, **settings)


def test_a_map_is_refused_at_another_layer(saved, tmp_path):
    store = import_map(
        saved(dataset().isel(layer=[0, 0]).assign_coords(layer=[1, LAYER])),
        "at3",
        [ridge_file(tmp_path)],
    )
    with pytest.raises(Refusal, match="fitted at layer 3, not 1"):
        Request.of(store, "kernel", operator="at3", layer=1)
    assert Request.of(store, "ladder", layer=1).settings.imported == ()


def test_a_fold_with_no_new_row_adds_nothing_to_a_held_out_score(saved, tmp_path):
    store = saved(dataset().assign(part=("row", np.where(WORLD.prefix < 22, "train", "rest"))))
    about = ["--fitted-on", str(store.path), "--rows", "part=train", "--name", "most"]
    assert main(["import", "map", str(ridge_file(tmp_path)), "--out", str(store.path), *about]) == 0
    few, many = (
        {
            read: core.compute(store.path, read, operator="most", quick=True, n_folds=n_folds)
            for read in ("eigen", "invariant")
        }
        for n_folds in (2, 6)
    )
    assert many["eigen"]["residual"].count() == np.linalg.matrix_rank(W)
    np.testing.assert_allclose(many["eigen"]["residual"], few["eigen"]["residual"])
    np.testing.assert_allclose(many["invariant"]["leakage"], few["invariant"]["leakage"], rtol=0.3)
