import numpy as np
import pandas as pd
import pytest

from jaxcal.cli.app import main
from jaxcal.losses import LOSSES


@pytest.fixture
def compare(tmp_path, capsys):
    def run(first, second):
        for name, columns in (("a.csv", first), ("b.csv", second)):
            pd.DataFrame(columns).to_csv(tmp_path / name, index=False)
        with pytest.raises(SystemExit) as stop:
            main(["losses", str(tmp_path / "a.csv"), str(tmp_path / "b.csv")])
        output = capsys.readouterr()
        rows = {words[0]: words[1:] for line in output.out.splitlines() if (words := line.split())}
        return stop.value.code, rows, output.out + output.err

    return run


def test_every_loss_is_printed_for_the_shared_span_without_losing_digits(compare):
    first = {"time": np.arange(8.0), "p": 1e5 + 0.01 * np.arange(8), "other": 1}
    second = {"time": [1, 2.5, 6], "P": 1e5 + 0.002 + 0.01 * np.array([1, np.nan, 6])}
    code, rows, _ = compare(first, second)
    assert not code and set(LOSSES) <= set(rows) and rows["loss"] == ["p"] and rows["samples"] == ["6"]
    assert [float(rows[name][0]) for name in ("rmse", "dtw")] == pytest.approx([0.002, 6 * 0.002**2], rel=1e-4)


def test_long_logs_get_the_pointwise_losses_and_the_band_to_ask_for(compare):
    log = {"time": np.arange(20_000), "x": np.arange(20_000) % 7}
    _, rows, text = compare(log, log)
    assert rows["rmse"] == ["0"] and rows["dtw"] == ["skipped"] and "--band 2500" in text


@pytest.mark.parametrize(
    ("second", "message"), [({"time": [0, 1], "y": [1, 2]}, "same name"), ({"time": [5, 6], "x": [1, 2]}, "one clock")]
)
def test_logs_with_nothing_in_common_are_refused(compare, second, message):
    code, _, text = compare({"time": [0, 1], "x": [1, 2]}, second)
    assert code == 1 and message in text
