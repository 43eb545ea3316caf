import numpy as np
import pytest
import xarray as xr
from scipy.linalg import orthogonal_procrustes
from scipy.stats import ortho_group
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import core
from core.jobs.transfer import transfer_request
from core.numerics.spectral.procrustes import procrustes
from core.reads.transfer.corrections import CORRECTIONS
from core.reads.transfer.joint_folds import comparison
from core.reads.transfer.transfer import transfer
from dashboard.figures import cards
from data import Refusal
from data.results.bank import Bank

N_PREFIXES, N_QUERIES, DIM = 60, 12, 12
PREFIX, QUERY = np.divmod(np.arange(N_PREFIXES * N_QUERIES), N_QUERIES)


def store(x, y, texts=True, **more):
    dims = ("layer", "row", "dim")
    variables = {"context": (dims, x[None]), "answer": (dims, y[None])}
    variables |= {"prefix_id": ("row", PREFIX), "query_id": ("row", QUERY)}
    if texts:
        variables["prefix_text"] = "prefix", [f"Be number {at}." for at in range(N_PREFIXES)]
        variables["query_text"] = "query", [f"What is {at}?" for at in range(N_QUERIES)]
    coords = {"layer": [3], "prefix": np.arange(N_PREFIXES), "query": np.arange(N_QUERIES)}
    return xr.Dataset(variables | {name: ("row", v) for name, v in more.items()}, coords)


def planted(correction, seed=0):
    """Contexts and answers of a source and a target that differ by just this correction."""
    rng = np.random.default_rng(seed)
    x, noise, other_noise = rng.standard_normal((3, len(PREFIX), DIM))
    weight = ortho_group.rvs(DIM, random_state=rng)[:, :4] @ rng.standard_normal((4, DIM)) / 2
    turn, (dx, dy) = ortho_group.rvs(DIM, random_state=rng), 2 * rng.standard_normal((2, DIM))
    mix_x, mix_y = rng.standard_normal((2, DIM, DIM)) / DIM**0.5 * 2
    mapped = x @ weight
    target_x, target_y = {
        "direct": (x + dx, mapped + dx @ weight),
        "context-offset": (x + dx, mapped),
        "answer-offset": (x, mapped + dy),
        "bias": (x + dx, mapped + dy),
        "scale": (x + dx, 3 * mapped + dy),
        "rotation": (x + dx, mapped @ turn + dy),
        "context-remap": (x @ mix_x + dx, mapped + dy),
        "answer-remap": (x + dx, mapped @ mix_y + dy),
        "both-remap": (x @ mix_x + dx, mapped @ mix_y + dy),
    }[correction]
    return (x, mapped + 0.2 * noise), (target_x, target_y + 0.2 * other_noise)


def both(correction, **more):
    return [store(*side, **more) for side in planted(correction)]


def forth(result):
    return result.isel(fitted_on=0, scored_on=1)


@pytest.mark.parametrize("correction", CORRECTIONS)
def test_each_planted_correction_is_the_verdict(correction):
    result = core.transfer(both(correction), n_folds=4)
    cell = forth(result).sel(correction=correction)
    assert cell["verdict"] == correction and cell["share"] > 0.95
    assert cell["r2_interval"][0] < cell["r2"] < cell["r2_interval"][1]
    assert (np.diagonal(result["verdict"]) == "direct").all()
    np.testing.assert_allclose(np.diagonal(result["r2"][..., 0]), result["r2_own"], atol=1e-6)


def test_every_correction_is_what_scikit_learn_and_scipy_give():
    (xs, ys), (xt, yt) = planted("both-remap")
    test = PREFIX < 20
    stores = [store(xs, ys, split=test), store(xt, yt, split=test)]
    found = forth(core.transfer(stores, folds="split", penalty=7.0))

    def ridge(x, y):
        fit = make_pipeline(StandardScaler(), Ridge(7.0)).fit(x[~test], y[~test])
        return fit.predict

    def with_bias(guess):
        return guess + (yt - guess)[~test].mean(axis=0)

    source, a, b = ridge(xs, ys), ridge(xt, xs), ridge(ys, yt)
    dx, dy = ((t - s)[~test].mean(axis=0) for t, s in ((xt, xs), (yt, ys)))
    p, y = (one[~test] - one[~test].mean(axis=0) for one in (source(xt), yt))
    guesses = [source(xt), source(xt - dx), source(xt) + dy, with_bias(source(xt))]
    guesses += [with_bias((p * y).sum() / (p * p).sum() * source(xt))]
    guesses += [with_bias(source(xt) @ orthogonal_procrustes(p, y)[0])]
    guesses += [with_bias(one) for one in (source(a(xt)), b(source(xt)), b(source(a(xt))))]
    expected = [
        r2_score(yt[test], guess[test], multioutput="variance_weighted")
        for guess in (*guesses, ridge(xt, yt)(xt))
    ]
    np.testing.assert_allclose([*found["r2"], found["r2_own"]], expected, atol=1e-5)


@pytest.mark.parametrize(
    "spreads", [np.ones(DIM), 1 / np.arange(1, DIM + 1), np.r_[500, 200, np.ones(DIM - 2)]]
)
@pytest.mark.parametrize("folds", ["prefix", "both"])
def test_unrelated_full_rank_maps_are_not_shown_to_transfer(spreads, folds):
    rng = np.random.default_rng(1)
    x = rng.standard_normal((len(PREFIX), DIM)) * spreads
    answers = x @ rng.standard_normal((2, DIM, DIM)) + 0.3 * rng.standard_normal((2, *x.shape))
    result = core.transfer([store(x, y) for y in answers], folds=folds)
    assert forth(result)["share"].sel(correction="answer-remap") > 0.9
    assert result["verdict"][0, 1] == result["verdict"][1, 0] == "not shown"


@pytest.mark.parametrize("known_by", ["text", "state", "ids"])
def test_stores_that_share_only_their_prompts_own_effects_transfer_nothing(known_by):
    """With more dimensions than prefixes, a map that had met a prefix would recall its effect."""
    rng = np.random.default_rng(2)
    x, y = rng.standard_normal((2, N_PREFIXES, 80))[:, PREFIX]
    x, y = (one + 0.1 * rng.standard_normal((2, *one.shape)) for one in (x, y))
    other = store(x[int(known_by != "state")], y[1], known_by == "text")
    if known_by != "ids":
        other = renamed(other)
    result = forth(core.transfer([store(x[0], y[0], known_by == "text"), other], n_folds=3))
    assert result["paired_by"] == known_by and result["n_pairs"] == len(PREFIX)
    assert result["r2"].max() < 0.02 and result["verdict"] == "not shown"


def recalling(own_maps=0.0):
    """Two stores that share each query's context and its unrelated answer, and no map."""
    rng = np.random.default_rng(7)
    x, y = rng.standard_normal((2, N_QUERIES, 24))[:, QUERY]
    own, noise = 0.3 * rng.standard_normal((2, 2, *x.shape))
    answers = y + noise + own_maps * own @ rng.standard_normal((2, 24, 24)) / 24**0.5
    return [store(*side) for side in zip(x + own, answers, strict=True)]


@pytest.mark.parametrize(("own_maps", "n_queries"), [(0, 12), (0.5, 12), (0, 3)])
def test_recalling_the_same_queries_is_no_transfer(own_maps, n_queries):
    result = core.transfer([one.isel(row=n_queries > QUERY) for one in recalling(own_maps)])
    cell = forth(result)
    assert cell["share"][0] > 0.9 and cell["r2"][0] > 0.6 and not cell["r2_unseen"][0] > 0
    assert (result["verdict"] == "not shown").all() and cell["best_correction"] == ""
    titles = {gate.title for gate in core.gates_of(result)}
    assert {"Not shown on unseen prompts", "Queries repeat across folds"} <= titles
    for name in ("transfer", "transfer-corrections"):
        content = cards()[name].of(result)
        assert "new prefixes and queries" in content.headline() and "met" in content.reading()


def test_recalling_the_same_prefixes_is_no_transfer_under_query_folds():
    swapped = {"prefix_id": ("row", QUERY), "query_id": ("row", PREFIX)}
    stores = [one[["context", "answer"]].assign(swapped) for one in recalling()]
    cell = forth(core.transfer(stores, folds="query", n_folds=3))
    assert cell["share"][0] > 0.9 and cell["verdict"] == "not shown"


def test_the_folds_on_unseen_prompts_are_among_the_tasks():
    study = transfer_request(both("direct"), n_folds=2).study()
    folds = [task.settings.folds for task in transfer.builds_on(study)]
    assert folds == ["prefix", "prefix", "both", "both"]


def renamed(dataset, seed=3):
    """With its rows in another order, and the same ids given to other prefixes and queries."""
    rng = np.random.default_rng(seed)
    for table in ("prefix", "query"):
        names = rng.permutation(dataset.sizes[table])
        dataset = dataset.assign({f"{table}_id": ("row", names[dataset[f"{table}_id"]])})
        dataset = dataset.assign_coords({table: names})
    return dataset.isel(row=rng.permutation(dataset.sizes["row"]))


@pytest.mark.parametrize("settings", [{}, {"folds": "both", "basis": 3}], ids=["plain", "both"])
def test_the_order_of_rows_and_stores_and_their_ids_do_not_matter(settings):
    first, second = both("both-remap")
    expected = core.transfer({"a": first, "b": second}, n_folds=3, **settings)
    found = core.transfer({"b": renamed(second), "a": renamed(first, 4)}, n_folds=3, **settings)
    assert list(found["fitted_on"]) == ["b", "a"]
    for name in ("r2", "r2_interval", "r2_unrelated", "r2_own"):
        np.testing.assert_allclose(found[name].reindex_like(expected), expected[name], atol=1e-5)


def test_only_a_remap_of_both_sides_crosses_widths():
    (xs, ys), (xt, yt) = planted("direct")
    wider = np.random.default_rng(5).standard_normal((DIM, 20))
    target = store(xt @ wider, yt @ wider).assign_coords(layer=[7])
    result = forth(core.transfer([store(xs, ys), target]))
    assert result["verdict"] == "both-remap" and result["r2"][:-1].isnull().all()
    assert "widths differ (12 and 20)" in result["reason"].sel(correction="bias").item()


def test_stores_with_no_prompt_in_common_get_no_remap_and_the_reason():
    first, second = both("bias")
    result = core.transfer([first.isel(row=PREFIX < 30), second.isel(row=PREFIX >= 30)])
    cell = forth(result)
    assert cell["verdict"] == "bias" and cell["r2"][-3:].isnull().all()
    assert cell["reason"][-1] == "No rows of the two are known to hold the same prompts."
    assert "No remap was tried" in [gate.title for gate in core.gates_of(result)]


@pytest.mark.parametrize("name", ["row", "row_id"])
def test_stores_of_arrays_pair_by_row_ids_and_keep_the_pairs_in_one_fold(name):
    source, target = planted("context-remap")
    rng, ids = np.random.default_rng(8), {name: ("row", np.arange(len(PREFIX)))}
    first = core.dataset_of(*source, PREFIX).assign(ids)
    second = core.dataset_of(*target, rng.permutation(N_PREFIXES)[PREFIX]).assign(ids)
    order = rng.permutation(len(PREFIX))
    request = transfer_request([first, second.isel(row=order)], n_folds=2)
    cell = forth(request.compute())
    assert cell["n_pairs"] == len(PREFIX) and cell["verdict"] == "context-remap"
    one, other = (
        part.study.split.row_fold(len(PREFIX)) for part in comparison(request.study()).parts
    )
    np.testing.assert_array_equal(one[order], other)


def test_remaps_that_were_not_tried_are_not_said_to_fall_short():
    stores = [core.dataset_of(*side, PREFIX) for side in planted("context-remap")]
    result = core.transfer(stores, n_folds=2)
    for name in ("transfer", "transfer-corrections"):
        assert "too few rows pair" in cards()[name].of(result).headline()


def test_stores_of_states_alone_pair_by_a_row_coordinate_or_get_a_caution():
    bare = [one[["context", "answer"]] for one in both("context-remap")]
    titles = [gate.title for gate in core.gates_of(core.transfer(bare, n_folds=2))]
    assert "Shared prompts are unknown" in titles
    first, second = (one.assign_coords(row=np.arange(len(PREFIX))) for one in bare)
    result = core.transfer([first, second.isel(row=slice(None, None, -1))], n_folds=2)
    assert forth(result)["verdict"] == "context-remap"


def test_the_values_of_a_variable_take_the_place_of_stores():
    """Each framing is one prefix, so its rows pair by their queries."""
    (xs, ys), (xt, yt) = planted("context-remap")
    framed = store(np.r_[xs, xt][::2], np.r_[ys, yt][::2], texts=False).drop_vars(
        ["prefix", "query"]
    )
    framing, query = np.divmod(np.arange(len(xs)), len(xs) // 2)
    framed = framed.assign(
        prefix_id=("row", framing),
        query_id=("row", query),
        framing=("row", np.array(["chat", "story"])[framing]),
    )
    result = core.transfer(framed, by="framing", folds="query")
    assert result["verdict"].sel(fitted_on="chat", scored_on="story") == "context-remap"
    with pytest.raises(Refusal, match="hold out something else"):
        core.transfer(framed, by="framing")


def test_a_level_with_one_group_is_left_out():
    kind = np.where(PREFIX == 0, "lone", np.where(PREFIX % 2, "odd", "even"))
    result = core.transfer(store(*planted("direct")[0], kind=kind), by="kind")
    assert list(result["scored_on"]) == ["even", "odd"] and (result["verdict"] == "direct").all()
    assert any("Left out: lone" in gate.sentence for gate in core.gates_of(result))


def test_a_prompt_that_one_store_s_split_scores_trains_in_no_store():
    sides = zip(planted("bias"), (PREFIX < 20, (PREFIX > 9) & (PREFIX < 30)), strict=True)
    request = transfer_request([store(*side, split=test) for side, test in sides], folds="split")
    for part in comparison(request.study()).parts:
        assert set(PREFIX[part.study.split.train[0]]) == set(range(30, N_PREFIXES))


def test_a_group_too_large_for_one_store_s_folds_always_trains_in_both():
    first, second = both("bias")
    smaller = first.isel(row=(PREFIX == 0) | ((PREFIX < 30) & (QUERY == 0)))
    for part in comparison(transfer_request([smaller, second]).study()).parts:
        split = part.study.split
        assert all(0 in train for train in split.train) and split.scored.min() == N_QUERIES


def test_a_source_that_falls_short_with_fewer_rows_gets_a_caution():
    first, second = both("direct")
    stores = {"small": first.isel(row=(PREFIX < 24) & (QUERY == 0)), "large": second}
    result = core.transfer(stores, n_folds=2)
    [gate] = [gate for gate in core.gates_of(result) if gate.name == "Training sizes"]
    assert "small (24 rows) on large (720)" in gate.sentence and forth(result)["sufficient"] == ""


def test_a_correction_at_the_threshold_is_inconclusive():
    source, (x, y) = planted("direct")
    shift = np.sqrt(0.1 * (y.var(axis=0).sum() - DIM * 0.04) / DIM)
    result = forth(core.transfer([store(*source), store(x, y + shift)]))
    assert result["verdict"] == "inconclusive" and result["sufficient"] == "bias"


def test_a_wide_store_s_floor_comes_from_some_of_the_folds(monkeypatch, tmp_path):
    whole = forth(core.transfer(stores := both("answer-remap"), n_folds=4))
    for name, value in {"FLOAT64_WIDTH": 1, "FLOOR_ROWS": 100, "FLOOR_GROUPS": 10}.items():
        monkeypatch.setattr(f"core.reads.transfer.corrections.{name}", value)
    part = forth(core.transfer(stores, n_folds=4, results=tmp_path))
    assert part["r2"].equals(whole["r2"]) and part["verdict"] == "answer-remap"
    assert 0 < abs(part["margin"] - whole["margin"]).sel(correction="answer-remap") < 0.2


def test_it_is_banked_by_the_content_of_every_store(saved):
    first, second = both("bias")
    stores = [saved(first), saved(second)]
    assert transfer_request(stores, n_folds=2).find() is None
    before = core.transfer(stores, n_folds=2)
    assert transfer_request(stores, n_folds=2).find()["r2"].equals(before["r2"])
    second["answer"] *= -1
    names = {stores[0].name: first, stores[1].name: second}
    assert forth(core.transfer(names, n_folds=2))["verdict"] == "scale"


@pytest.mark.parametrize("device", ["torch:cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_torch_and_a_small_memory_budget_give_the_same(device, tmp_path, monkeypatch):
    import torch

    expected = core.transfer(stores := both("both-remap"), n_folds=2, device="cpu")
    monkeypatch.setenv("EPS_MEMORY_GB", "0.0003")
    with torch.device("meta"):
        found = core.transfer(stores, n_folds=2, device=device, results=tmp_path)
    for name in ("r2", "r2_unrelated"):
        np.testing.assert_allclose(found[name], expected[name], atol=1e-5)


@pytest.mark.parametrize(
    ("count", "settings", "message"),
    [
        (1, {}, "two stores or more"),
        (2, {"by": "prefix_id"}, "divides one store"),
        (1, {"by": "turn"}, "Choose a variable of the rows"),
        (2, {"layers": [3]}, "a layer for each store"),
        (2, {"layers": [3, 4]}, "has no layer 4"),
    ],
)
def test_what_cannot_be_compared_is_refused(count, settings, message):
    with pytest.raises(Refusal, match=message):
        core.transfer(both("direct")[:count], **settings)


def test_the_rotation_in_float32_survives_massive_directions():
    rng = np.random.default_rng(6)
    values = np.r_[1e5, 1e4, 1 / np.arange(1, 299)]
    left, right = ortho_group.rvs(300, 2, rng)
    turned = procrustes(((right * values) @ left.T).astype(np.float32))(right.T.astype(np.float32))
    agreement = (turned * left.T).sum(axis=1)
    assert np.linalg.norm(turned[:20], axis=1).max() < 1.01
    assert agreement[:20].min() > 0.99 and agreement[2:] @ values[2:] > 0.97 * values[2:].sum()


@pytest.mark.parametrize(("kind", "error"), [(np.float32, 2e-3), (np.float64, 1e-9)])
def test_a_wide_rotation_is_scipy_s_and_drops_what_the_rows_leave_open(kind, error):
    rng = np.random.default_rng(7)
    p, y = (ortho_group.rvs(1100, 1, rng)[:700] * rng.uniform(1, 3, (700, 1)) for _ in range(2))
    turned = procrustes((p.T @ y).astype(kind))
    expected = p @ orthogonal_procrustes(p, y)[0]
    np.testing.assert_allclose(turned(p.astype(kind)), expected, atol=error)
    outside = np.linalg.svd(p).Vh[700:].astype(kind)
    assert np.linalg.norm(turned(outside), axis=1).max() < 10 * error


def test_the_share_of_one_true_map_varies_as_much_as_its_interval_says():
    """With two folds, resampling alone would show half of the variance."""
    rng, deviations = np.random.default_rng(0), []
    x, weight = rng.standard_normal((240, 8)), rng.standard_normal((8, 8)) / 3
    for _ in range(60):
        answers = x @ weight + rng.standard_normal((2, *x.shape))
        stores = [core.dataset_of(x + at, y, np.arange(240) // 2) for at, y in enumerate(answers)]
        found = core.transfer(stores, n_folds=2, quick=True, penalty=1.0, results=Bank.in_memory())
        cell = forth(found).sel(correction="bias")
        deviations.append((cell["share"].item() - 1) / (np.ptp(cell["share_interval"].values) / 4))
    assert 0.8 < np.std(deviations) < 1.2
