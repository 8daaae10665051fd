import threading

import jax
import numpy as np
import pytest

from jaxcal.surrogates import MLP, Grid, training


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
