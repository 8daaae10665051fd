import threading

import jax
import numpy as np
import pytest

from jaxcal.surrogates import MLP, Grid, Reduced, training
from tests.samplers.compiling import quick_compiling  # noqa: F401


def test_an_ensemble_trains_under_vmap():
    x = np.random.default_rng(0).uniform(-1, 1, (40, 2))
    y, keys = np.sin(x[:, :1] * np.arange(3) + x[:, 1:]), jax.random.split(jax.random.key(0))
    model = Reduced(MLP(steps=450, width=16, depth=2, weight_decay=0))
    together = jax.vmap(lambda key: model.fit(key, x, y, Grid.regular(3)))(keys)
    predicted = jax.vmap(jax.vmap(model.predict, (None, 0)), (0, None))(together.params, x)
    assert np.std(predicted[0] - predicted[1]) > 0 and np.std(predicted - y) < 0.03 * y.std()
    assert np.std(predicted - y) < np.std(together.held_out - y[:24]) < 0.3 * y.std()


def test_ctrl_c_stops_a_training_on_many_runs_within_one_block(monkeypatch):
    calls = []

    def interrupted_block(model, params, data, decay, progress, batches, n):
        calls.append(n)
        if len(calls) == 3:
            assert threading.current_thread() is threading.main_thread()  # no other hears Ctrl-C
            raise KeyboardInterrupt
        return progress, 1.0

    monkeypatch.setattr(training, "_run_block", interrupted_block)
    x = np.linspace(-1, 1, 400)[:, None]
    with pytest.raises(KeyboardInterrupt):
        MLP(width=2, depth=1).fit(jax.random.key(0), x, x, Grid.regular(1))
    assert len(calls) == 3
