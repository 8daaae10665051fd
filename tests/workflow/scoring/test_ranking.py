import re

import numpy as np
import pandas as pd
import pytest

import jaxcal
from jaxcal.data.readers import read_table
from jaxcal.errors import JaxcalError
from jaxcal.workflow.scoring.files import CurveLayout, read_curves
from tests.cli.decay import run

TIME = np.arange(41.0)
RNG = np.random.default_rng(0)
REFERENCES = {f"r{i}": {"time": TIME, "speed": TIME + RNG.normal(size=41)} for i in range(30)}
NEW = {
    "usual": {"time": TIME, "speed": TIME},
    "=<i>odd": {"time": TIME, "speed": TIME + 9 * ((TIME >= 10) & (TIME <= 20))},
}


def long_table(curves, start=0.0):
    parts = [pd.DataFrame(one).assign(car=name, time=TIME + start * i) for i, (name, one) in enumerate(curves.items())]
    return pd.concat(parts)


def test_the_command_ranks_curves_and_says_when_one_is_unusual(tmp_path, capsys):
    long_table(REFERENCES).to_csv(tmp_path / "known.csv", index=False)
    long_table(NEW).to_csv(tmp_path / "new.csv", index=False)
    assert (
        run("score", tmp_path / "new.csv", "--references", tmp_path / "known.csv", "--by", "car", "--out", tmp_path)
        == 0
    )
    assert list(read_table(tmp_path / "scores.csv")["curve"]) == ["=<i>odd", "usual"]
    assert read_table(tmp_path / "unusual.csv").to_numpy().tolist() == [["=<i>odd", 10, 20]]
    assert "10 to 20" in capsys.readouterr().out
    assert "<i>odd" not in (tmp_path / "report.html").read_text("utf-8")
    assert run("score", tmp_path / "new.csv", "--references", tmp_path / "known.csv", "--out", tmp_path) != 0
    assert "--by" in capsys.readouterr().err


def test_a_folder_a_wide_table_and_a_stamped_long_table_give_the_same_scores(tmp_path):
    expected = jaxcal.score(NEW, REFERENCES).table
    (tmp_path / "logs").mkdir()
    for name, one in REFERENCES.items():
        pd.DataFrame(one).to_csv(tmp_path / "logs" / f"{name}.csv", index=False, sep=";", decimal=",")
    (tmp_path / "logs" / "readme.txt").write_text("Logs of the spring campaign.")
    from_folder = jaxcal.score(NEW, read_curves([tmp_path / "logs"], CurveLayout()))
    assert list(from_folder.skipped) == ["reference readme.txt"]

    stamped = long_table(REFERENCES, start=1000)
    stamped.assign(time=pd.to_datetime(stamped["time"] + 1.7e9, unit="s")).to_csv(tmp_path / "long.csv", index=False)
    from_long = jaxcal.score(NEW, read_curves([tmp_path / "long.csv"], CurveLayout(by=["car"])))
    assert "from its first sample" in from_long.notes[0]

    for file, curves in (("known.csv", REFERENCES), ("new.csv", NEW)):
        long_table(curves).pivot(index="time", columns="car", values="speed").to_csv(tmp_path / file)
    from_wide = jaxcal.score(
        *(read_curves([tmp_path / file], CurveLayout(wide=True)) for file in ("new.csv", "known.csv"))
    )
    for found in (from_folder, from_long, from_wide):
        pd.testing.assert_frame_equal(found.table, expected, atol=0.01)


def test_curves_that_cannot_be_scored_get_a_reason():
    found = jaxcal.score({**NEW, "other": {"time": TIME, "sped": TIME}}, REFERENCES)
    assert "no channel 'speed'" in found.skipped["curve other"] and len(found.table) == 2
    with pytest.raises(JaxcalError, match="outside the references' time span"):
        jaxcal.score([{"time": TIME + 100, "speed": TIME}], REFERENCES)


@pytest.mark.parametrize("wide", [False, True])
def test_a_sweep_is_scored_under_its_own_name(wide, tmp_path, capsys):
    for file, curves in (("known.csv", REFERENCES), ("new.csv", {**NEW, "long": NEW["usual"]})):
        table = long_table(curves).rename(columns={"time": "frequency [Hz]"})
        table.loc[table["car"] == "long", "frequency [Hz]"] += 20
        table = table.pivot(index="frequency [Hz]", columns="car", values="speed").reset_index() if wide else table
        table.to_csv(tmp_path / file, index=False)
    options = ["--references", tmp_path / "known.csv", "--time", "frequency [Hz]", *([] if wide else ["--by", "car"])]
    assert run("score", tmp_path / "new.csv", *options, "--out", tmp_path) == 0
    shown, page = " ".join(capsys.readouterr().out.split()), (tmp_path / "report.html").read_text("utf-8")
    assert "frequency span, 0 to 40 Hz" in shown and ">frequency (Hz)<" in page
    assert not re.search(r"\btimes?\b", shown + page)
