"""Adapters, revisions and renderings: prompts meet the model as they did, or not at all."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file

import core
import data
from core.applying.predictor import Predictor
from core.model.loading import load_model
from core.model.matching import gives_prefix_ends
from core.model.prompting import Prompter
from core.model.source import ModelSource
from core.model.stored import conversations
from dashboard.cli import main
from data import Refusal
from data.corpus import Message

pytestmark = pytest.mark.xdist_group("toy")
TOKENS = torch.tensor([[0, 4, 2, 20]])
TEMPLATE = (
    "<s> {% if messages[0].role != 'system' %}System w1 w2 w3 {% endif %}"
    "{% for m in messages %}{{ m.role | capitalize }} {{ m.content }} {% endfor %}"
    "{% if add_generation_prompt %}Assistant{% endif %}"
)


@pytest.fixture(scope="module")
def adapted(toy_folder, tmp_path_factory):
    """A LoRA adapter's folder, and the logits that peft gives with it."""
    import peft
    import transformers

    torch.manual_seed(0)
    config = peft.LoraConfig(
        target_modules=["c_attn"], fan_in_fan_out=True, init_lora_weights=False
    )
    base = transformers.AutoModelForCausalLM.from_pretrained(toy_folder(0))
    network, folder = peft.get_peft_model(base, config).eval(), tmp_path_factory.mktemp("lora")
    network.save_pretrained(folder)
    return str(folder), network(TOKENS).logits.detach()


@pytest.fixture
def capture(toy_folder, tmp_path, monkeypatch):
    """capture(options) runs `eps capture` on eight bare queries, and opens the store."""
    monkeypatch.chdir(tmp_path)
    Path("q.txt").write_text("\n".join(f"w{n} w{2 * n} w{3 * n}" for n in range(8)))
    Path("own.jinja").write_text(TEMPLATE)

    def run(options="", out="s"):
        command = f"capture --queries q.txt --layers all --max-new-tokens 3 --out {out} {options}"
        assert main([*command.split()[:1], "--model", toy_folder(0), *command.split()[1:]]) == 0
        return data.open_store(out)

    return run


def contexts(store, layer=1):
    asked = [talk for _, *talk in conversations(store, range(store.n_rows))]
    return np.concatenate([one.context for one in Prompter.of(store).states(asked, layer)])


@pytest.mark.parametrize("form", ["alone", "named", "beside the weights"])
def test_an_adapter_is_applied_and_recorded(form, adapted, toy, toy_folder, tmp_path):
    folder, logits = adapted
    if form == "beside the weights":
        shutil.copytree(toy_folder(0), tmp_path, dirs_exist_ok=True)
        folder = str(shutil.copytree(folder, tmp_path, dirs_exist_ok=True))
    name, adapter = (toy_folder(0), folder) if form == "named" else (folder, None)
    model = load_model(name, "cpu", adapter=adapter)
    torch.testing.assert_close(model.network(TOKENS).logits, logits)
    assert not torch.allclose(toy.network(TOKENS).logits, logits, atol=0.01)
    assert model.describe()["adapter"] == folder and model.adapter_revision != toy.revision


def test_an_adapter_that_lacks_weights_is_refused(adapted, tmp_path):
    config = shutil.copytree(adapted[0], tmp_path / "lora") / "adapter_config.json"
    more = {"target_modules": ["c_attn", "c_fc"]}
    config.write_text(json.dumps(json.loads(config.read_text()) | more))
    with pytest.raises(Refusal, match=r"no weights for .*c_fc\.lora"):
        load_model(str(config.parent), "cpu")


@pytest.mark.parametrize("fault", ["absent", "of another size"])
def test_faulty_weights_beside_an_adapter_are_refused(fault, adapted, toy_folder, tmp_path):
    for folder in toy_folder(0), adapted[0]:
        shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    weights = load_file(Path(toy_folder(0), "model.safetensors"))
    taken = weights.pop(name := "transformer.h.1.mlp.c_fc.weight")
    weights |= {} if fault == "absent" else {name: taken[:-1]}
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(Refusal, match=f"no weights for {name}"):
        load_model(str(tmp_path), "cpu")


def test_queries_alone_with_an_adapter_and_a_device_map_can_be_run_again(capture, adapted):
    store = capture(f"--adapter {adapted[0]} --device-map auto")
    assert store.layers == [0, 1, 2] and store.n_rows == 8 and "prefix_id" not in store
    np.testing.assert_allclose(contexts(store), store.states("context", 1), atol=1e-4)
    assert core.compute(store, "operators", n_folds=2)["weight"].sizes["arm"] == 1


def test_any_revision_that_a_store_records_is_the_one_loaded(toy_dataset, monkeypatch):
    def source(revision, given=None):
        attrs = {"model": "lab/model", "model_revision": revision}
        return ModelSource.of(data.open_store(toy_dataset.assign_attrs(attrs)), given)

    assert source("step1000").revision == "step1000" and source("unknown").revision is None
    assert source("step1000", "lab/other").revision is None
    with pytest.raises(Refusal, match="no branch, tag or commit"):
        source("../other")


@pytest.mark.parametrize(
    "options", ["--template none", "--template own.jinja --default-system keep"]
)
def test_new_prompts_are_set_out_as_the_store_s_were(capture, options):
    store = capture(options)
    np.testing.assert_allclose(contexts(store), store.states("context", 1), atol=1e-4)


def test_a_rendering_that_is_not_recorded_is_found_and_a_wrong_one_stops_the_lens(capture, capsys):
    dataset = capture("--template none").dataset.compute()
    del dataset.attrs["rendering"]
    assert Prompter.of(data.open_store(dataset)).model.rendering.template == "raw"
    data.write_store(dataset.assign_attrs(rendering={"template": "transcript"}), "wrong")
    assert main(["lens", "wrong", "--tokens", "256"]) == 1
    assert "Set out as raw text, they differ by 0%" in capsys.readouterr().err


def test_a_layer_that_is_stored_after_the_final_norm_is_compared_there(toy, toy_dataset):
    dataset = toy_dataset.copy(deep=True).assign_attrs(headline_layer=2, final_norm_layer=2)
    dataset["context"][1] = toy.final_norm(torch.tensor(dataset["context"].values[1])).numpy()
    store = data.open_store(dataset)
    np.testing.assert_allclose(contexts(store, 2), dataset["context"][1], atol=1e-4)
    with pytest.raises(Refusal, match="after the final norm"):
        core.compute(store, "causal")


def test_prefix_ends_stream_too_and_a_long_prompt_is_marked(toy_dataset, monkeypatch):
    monkeypatch.setattr("core.model.prompting.AT_ONCE", 2)
    store = data.open_store(toy_dataset)
    asked = [tuple(talk) for _, *talk in conversations(store, [0, 100])]
    first, second = Prompter.of(store).states(iter([asked[0], ((), "w1 " * 99), asked[1]]), 0)
    assert list(first.fits) == [True, False] and np.isnan(first.context[1]).all()
    stored = store.states("prefix_end", 0)[store.entries("prefix")[[0, 100]]]
    np.testing.assert_allclose([first.prefix_end[0], second.prefix_end[0]], stored, atol=1e-4)


def test_a_system_prompt_that_quotes_a_turn_is_recovered_whole(capture):
    Path("p.json").write_text(json.dumps(["w1\n\nUser: w2"]))
    _, prefix, _ = next(conversations(capture("--prefixes p.json"), [0]))
    assert prefix == (Message("system", "w1\n\nUser: w2"),)


def test_traits_that_are_added_later_equal_those_of_the_capture(capture, capsys):
    Path("calm.json").write_text(json.dumps({"instruction": [{"pos": "w1", "neg": "w2 w3"}]}))
    whole = capture("--traits calm.json --seed 3", "whole")
    capture("--seed 3")
    assert main(adding := ["capture", "--traits", "calm.json", "--into", "s"]) == 0
    added = data.open_store("s").states("traits", 2)
    np.testing.assert_allclose(added, whole.states("traits", 2), atol=1e-4)
    assert main(adding) == 1 and "has the trait 'calm'" in capsys.readouterr().err


def test_predict_runs_every_pair_and_keeps_a_line_for_one_too_long(toy_dataset, capture):
    data.write_store(toy_dataset, "toy")
    Path("p.txt").write_text(toy_dataset["prefix_text"].values[0].removeprefix("System: "))
    Path("new.txt").write_text(f"{toy_dataset['query_text'].values[1]}\n{'w1 ' * 99}")
    command = "predict toy --prefixes p.txt --queries new.txt --out p.parquet"
    assert main(command.split()) == 0
    known, long = pd.read_parquet("p.parquet").to_dict("records")
    expected = Predictor.of("toy")(toy_dataset["context"].values[0, [1]])["value"][0, 0]
    assert (
        known["trait_calm"] == pytest.approx(float(expected), abs=1e-3) and known["distance"] < 0.01
    )
    assert (long["query_id"], long["too_long"]) == ("2", True) and np.isnan(long["trait_calm"])


def test_the_model_is_checked_at_the_layer_that_is_used(toy, toy_dataset):
    dataset = toy_dataset.copy(deep=True).assign_attrs(headline_layer=0)
    dataset["context"][1] = toy.final_norm(torch.tensor(dataset["context"].values[1])).numpy()
    store = data.open_store(dataset)
    assert Prompter.of(store).is_checked
    with pytest.raises(Refusal, match="differ"):
        Prompter.of(store, layer=2)


def test_a_model_that_cannot_be_checked_is_said_to_be_so(toy_dataset, capture, capsys):
    data.write_store(toy_dataset.drop_vars("query_text"), "bare")
    Path("new.txt").write_text("w1 w2")
    assert main(["predict", "bare", "--queries", "new.txt", "--out", "p.csv"]) == 0
    assert "no prompts by which to check" in capsys.readouterr().out


def test_prefix_ends_that_were_read_elsewhere_are_found_out(toy, toy_dataset):
    assert gives_prefix_ends(toy, data.open_store(toy_dataset), 2)
    other = toy_dataset.assign(prefix_end=toy_dataset["prefix_end"].roll(prefix=1))
    assert not gives_prefix_ends(toy, data.open_store(other), 2)


def test_a_sampling_attribute_that_cannot_be_used_is_named(toy_dataset):
    prompter = Prompter.of(data.open_store(toy_dataset.assign_attrs(top_k=-1)))
    with pytest.raises(data.StoreError, match="top_k = -1"):
        prompter.answer((), "w1", 0, 0)
