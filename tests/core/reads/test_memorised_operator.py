"""Under prefix folds the bare-query map has met every query, and can score with no real map."""

import numpy as np
import pytest

import core
from data.demo.worlds import crossed_world


@pytest.mark.parametrize("read", ["kernel", "cokernel"])
@pytest.mark.parametrize("real", [False, True])
def test_an_operator_is_certified_only_if_it_predicts_unseen_inputs(computed, read, real):
    world = crossed_world(12, 36, 20)
    effects = world.bare_query[world.query] if real else world.query_effects()
    dataset = world.dataset(effects + 0.3 * world.noise(), {"a": np.ones(20)})
    result = computed(dataset, read, arms="bare_query", quick=True)
    status = {gate.name: gate.status for gate in core.gates_of(result)}
    assert status["Held-out signal"] == "pass"
    assert status["Signal on unseen inputs"] == ("pass" if real else "fail")
    assert result["certified"].any() == real
