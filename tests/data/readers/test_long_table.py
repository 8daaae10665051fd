import numpy as np
import pandas as pd
import pytest

import jaxcal
from jaxcal import JaxcalError

TABLE = """Subject,Wt,Dose,Form,Time,conc,pulse
7,80,4.5,pill,0,0.1,60
7,80,,pill,1,2.5,64
3,61,3,syrup,0,0.2,
3,61,3,syrup,2,1.5,
"""


def written(folder, text=TABLE):
    (folder / "table.csv").write_text(text)
    return folder / "table.csv"


@pytest.mark.parametrize("text", [TABLE, TABLE.replace(",", ";").replace(".", ","), TABLE.replace("\n3", "\n\n3")])
def test_each_value_gives_an_experiment_with_its_conditions(tmp_path, text):
    first, second = jaxcal.read_experiments(written(tmp_path, text), "subject", {"dose": "Dose", "form": "Form"})
    assert (first.name, first.specimen, first.conditions) == ("7", "7", {"dose": 4.5, "form": "pill"})
    assert (second.name, second.conditions) == ("3", {"dose": 3, "form": "syrup"})
    assert (first.channels, second.channels) == (["conc", "pulse"], ["conc"])  # a weight is no series
    assert second.measured["time"].tolist() == [0, 2] and second.measured["conc"].tolist() == [0.2, 1.5]


@pytest.mark.parametrize("seed", range(3))
def test_interleaved_rows_are_grouped_as_pandas_groups_them(tmp_path, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"car": rng.choice(["a b", "c", "d"], 40), "t": rng.random(40).cumsum(), "v": rng.random(40)})
    path = written(tmp_path, table.to_csv(index=False))
    found = jaxcal.read_experiments(path, by="car", channels={"speed": "v"}, time_zero="start")
    for one, (name, rows) in zip(found, table.groupby("car", sort=False), strict=True):
        assert one.name == name
        np.testing.assert_allclose([*one.measured.values()], [rows["t"] - rows["t"].min(), rows["v"]])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("80,,", "80,5,", "Subject 7: the condition 'Dose' changes from 4.5 to 5.0 in row 3"),
        ("4.5", "", "Subject 7: the condition 'Dose' is blank"),
        ("7,80,,", ",80,,", "row 3 has values but no 'Subject'"),
        ("1.5", "high", "Subject 3: 'high' in row 5"),
        ("Subject", "Person", "no column 'Subject'"),
    ],
)
def test_a_fault_is_named_with_its_record_and_row(tmp_path, old, new, message):
    with pytest.raises(JaxcalError, match=message):
        jaxcal.read_experiments(written(tmp_path, TABLE.replace(old, new)), "Subject", ["Dose"], channels=["conc"])


def test_a_table_that_mixes_records_points_to_by(tmp_path):
    with pytest.raises(JaxcalError, match=r"several records.* as by"):
        jaxcal.read_series(written(tmp_path))


def test_a_study_file_splits_a_table_and_names_specimens(tmp_path):
    written(tmp_path)
    (tmp_path / "later.csv").write_text("time,conc\n0,0\n1,2\n")
    (tmp_path / "study.toml").write_text("""
        simulator = { manual = true }
        parameters = { k = [0, 1] }
        [[experiment]]
        file = "table.csv"
        by = "Subject"
        by_conditions = ["Dose"]
        conditions = { fed = true }
        [[experiment]]
        file = "later.csv"
        specimen = "3"
    """)
    assert [
        (one.name, one.specimen, one.conditions) for one in jaxcal.load_study(tmp_path / "study.toml").experiments
    ] == [
        ("7", "7", {"fed": True, "Dose": 4.5}),
        ("3", "3", {"fed": True, "Dose": 3}),
        ("later", "3", {}),
    ]
