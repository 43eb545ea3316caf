import numpy as np
import xarray as xr

import core
from core.jobs.every_layer import stacked_by_layer


def test_all_layers_give_each_layers_own_result(tmp_path):
    options = {"quick": True, "results": tmp_path}
    core.compute("planted", "variance", layer=4, **options)
    assert core.find("planted", "variance", layer="all", **options) is None
    result = core.compute("planted", "variance", layer="all", **options)
    assert result["layer"].values.tolist() == [4, 8]
    for layer in (4, 8):
        own = core.compute("planted", "variance", layer=layer, **options)
        np.testing.assert_array_equal(result["share"].sel(layer=layer), own["share"])
    assert {gate.sentence[:7] for gate in core.gates_of(result)} == {"Layer 4", "Layer 8"}
    assert core.find("planted", "variance", layer="all", **options).equals(result)


def test_what_a_layer_lacks_is_not_certified_there():
    def result(count):
        variables = {"certified": ("mode", [True] * count), "value": ("swap", np.ones(count))}
        attrs = dict.fromkeys(("read", "store", "pooling", "out_of_date"), "")
        return xr.Dataset(variables, {"mode": range(count)}, attrs | {"gates": [], "settings": {}})

    stacked = stacked_by_layer({4: result(1), 8: result(2)})
    assert stacked["certified"].values.tolist() == [[True, False], [True, True]]
    np.testing.assert_array_equal(stacked["value"], [[1, np.nan], [1, 1]])
