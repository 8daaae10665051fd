import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxcal import JaxcalError, read_series
from jaxcal.data.files import write_table
from jaxcal.data.readers import read_table
from jaxcal.data.readers.table import LIMITS
from jaxcal.data.units import convert

CLEAN = {"time": [0.0, 0.1, 0.2, 0.3], "speed": [10.5, -11.125, 12.0, 1e-7], "Länge": [1200.25, 1199.5, 3.0, 0.75]}


@pytest.fixture
def read(tmp_path):
    def read(text, *args, **options):
        (tmp_path / "log.csv").write_text(text, "utf-8")
        return read_series(tmp_path / "log.csv", *args, **options)

    return read


@settings(max_examples=150)
@given(
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", "|.", " ."]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    above=st.sampled_from([[], ["Brake test 3, wet road", ""], ["sep=@"], ["Date@8@10@2019", "Driver@Kim", "@@"]]),
    case=st.sampled_from([str, str.upper, str.lower]),
    options=st.sets(st.sampled_from(["units", "blank", "quotes", "padded", "trailing", "gzip", "footer", "reversed"])),
)
def test_a_log_saved_in_any_usual_way_gives_the_same_numbers(
    tmp_path_factory, marks, encoding, line_end, above, case, options
):
    separator, decimal = marks
    rows = [[case(name) for name in CLEAN], *[["s", "km/h", "µm"]] * ("units" in options)]
    rows += [[repr(value).replace(".", decimal) for value in row] for row in zip(*CLEAN.values(), strict=True)]
    rows = [[f'"{cell}"' if "quotes" in options else cell for cell in row] for row in rows]
    between = separator + " " * ("padded" in options)
    lines = [between.join(row[:: -1 if "reversed" in options else 1]) for row in rows]
    lines = [line + separator * ("trailing" in options) for line in lines]
    if "blank" in options:
        lines.insert(-2, "")
    if "footer" in options and "reversed" not in options and separator != " ":
        lines.append("End of log")
    content = line_end.join([*(line.replace("@", separator) for line in above), *lines, ""]).encode(encoding)
    path = tmp_path_factory.mktemp("logs") / ("log.csv.gz" if "gzip" in options else "log.csv")
    path.write_bytes(gzip.compress(content) if "gzip" in options else content)
    np.testing.assert_equal(read_series(path, "time", ["speed", "Länge"]), CLEAN)


@pytest.mark.parametrize(
    "text",
    [
        't,y\n0,"1,200.5"\n1,−3\n',
        "t;y\n0;1.200,5\n1;-3\n",
        "t;y\n0;1\u00a0200,5\n1;-3\n",
        "# t y\n0.0e0 1.2005D3\n1.0e0 -3.0D0\n",
        "t y\n0 0.12005Q+04\n1 -3.D0\n",
        "t,   y\n  0.0,  1200.5\n  1.0,    -3.0\n",
        "t [s],y (mm)\n0,1200.5\n1,-3\n",
        "t,mu,y\ns,1,m\n0,0.8,1200.5\n1,0.8,-3\n",
        '"TOA5","CR1000","1234"\n"TIMESTAMP","y"\n"TS","m"\n"","Avg"\n0,1200.5\n1,-3',
        "Test,Signals\nt,y\n0,1200.5\n1,-3\n",
        ",t,note,y\n0,0,start; slow,1200.5\n1,1,,-3\n",
        "t,y\n0,1200.5\n# paused\n1,-3",
    ],
)
def test_numbers_and_headers_as_people_write_them(read, text):
    np.testing.assert_equal(read(text, channels=["y"]), {"time": [0, 1], "y": [1200.5, -3]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('time,y\n0,"1,250"\n1,"1,500"\n', "decimal mark or a thousands separator"),
        ("time;y\n0;1.250\n1;1.500\n", "decimal mark or a thousands separator"),
        ("Title\n\ntime,y\n0,1\n1,#DIV/0!\n2,3\n", "'#DIV/0!' in row 5 of 'y'"),
        ("time,y\nabout 0,1\n1,2\n2,3\n", "'about 0' in row 2"),
        ("time,y\n0,1\n\n2,2\n1,3\n", "backwards in row 5"),
        ("time,y\n0,1\ntime,y\n1,2\n2,3\n", "row 3"),
        ("time,y\n0,1\n1,2,5\n2,3\n", "row 3 has more cells"),
        ("time,y\n" + "".join(f"{k},1\n" for k in range(2500)) + "2500,2,5\n", "line 2502"),
        ("time y z\n0 1 2\n1   3\n2 3 4\n", "row 3 has 2 cells for 3 names"),
        ("time\t\ty\tz\n0\t1\t2\n", "more tabs between its names"),
        ("time,y,y\n0,1,2\n", "'y#1', 'y#2'"),
        ("time,yy\n0,1\n", "Did you mean 'yy'"),
        ("time,y,z\n0,,1\n1,,2\n", "'y' is blank throughout"),
        ("T,y\n20,1\n21,2\n", "no column is called time"),
        ("time,y\n", "no rows of data"),
        ("", "is empty"),
        ("date,y\n01/02/2025,1\n01/03/2025,2\n", "day or with the month"),
        ("date,y\n45718.5,1\n45719.5,2\n", "day numbers"),
        ("Zeit,y\n45718.50000,1\n45718.50001,2\n45718.50002,3\n", "day numbers"),
        ("timestamp,y\n45718.5,1\n45718.50347,2\n45718.50694,3\n", "day numbers"),
        ("time;y\n0.0;1,125\n1.0;1,375\n", "decimal mark or a thousands separator"),
        ("time,y\n44927,1\n44958,2\n44986,3\n45017,4\n", "day numbers"),
        ("timestamp,y\n45720,1\n45721,2\n45722,3\n", "day numbers"),
        ("time,y\n45365.498611,1\n45365.790278,2\n45366.081944,3\n", "day numbers"),
        ("time,y\n45365.4986111,1\n45365.4991319,2\n45365.4996528,3\n", "day numbers"),
        ('time,y,note\n0,1,a\n1,2,"5 inch\n2,3,a\n3,4,6" pipe\n4,5,a\n', "quotation mark in row 3"),
        ('time,note,y\n0,a,1\n1,"5 inch,2\n2,6" pipe,3\n4,a,5\n', "quotation mark in row 3"),
        ("time,y\n0,125.5\n1,126.5\n2,127.5\n3,12", "row 5 with '12'.*cut short"),
        ("time;y\n" + "".join(f"{k};{k % 7},125\n" for k in range(40)) + "40;5,1", "cut short"),
        ("time,y\n0,1_0\n1,2\n2,3\n", "'1_0' in row 2"),
        ("time,y\n10:30,1\n10:31,2\n", "time_format"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_wrong_or_ambiguous_gets_a_message(read, text, message):
    with pytest.raises(JaxcalError, match=message):
        read(text, channels=["y"])


def two_columns(separator, times, cells):
    rows = [("time", "y"), *zip(times.split(), cells.split(), strict=True)]
    return "".join(separator.join(f'"{cell}"' for cell in row) + "\n" for row in rows)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("swap", [{}, str.maketrans(".,", ",.")], ids=["points", "commas"])
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1.5 1,250 2.5", None),
        ("1 1,250 2", None),
        ("1100 1,250 1300", None),
        ("1.125 1,250 1.375", None),
        ("1.5 1,250 2,5", None),
        ("980 1,250 1,300", [980, 1250, 1300]),
        ("980.5 1,250 1,300.5", [980.5, 1250, 1300.5]),
        ("1,000,000 1,250 3", [1e6, 1250, 3]),
        ("1,5 1,250 2", [1.5, 1.25, 2]),
        ("1.5 1,25 2.5", [1.5, 1.25, 2.5]),
        ("1.5 1,250E+03 2.5", [1.5, 1250, 2.5]),
        ("1.125 1.250 -", [1.125, 1.25, np.nan]),
    ],
)
def test_a_mark_separates_thousands_only_where_its_column_bears_that_out(read, separator, swap, cells, expected):
    text = two_columns(separator, "0.0 0.5 1.0".translate(swap), cells.translate(swap))
    if expected is None:
        with pytest.raises(JaxcalError, match="of 'y' may have a decimal mark or a thousands separator"):
            read(text)
    else:
        np.testing.assert_equal(read(text), {"time": [0, 0.5, 1], "y": expected})


def test_a_column_of_nothing_but_thousands_needs_the_separator_that_goes_with_its_marks(read):
    assert read(two_columns(",", "0.0 0.5", "1,250 1,300"))["y"].tolist() == [1250, 1300]
    assert read(two_columns(";", "0,0 0,5", "1.250 1.300"))["y"].tolist() == [1250, 1300]
    for text in (two_columns("\t", "0.0 0.5", "1,250 1,250"), "time\tx\ty\n0,5\t2.5\t1.250\n1,5\t3.5\t1.300\n"):
        with pytest.raises(JaxcalError, match="row 2 of 'y' may have a decimal mark"):
            read(text)


@pytest.mark.parametrize("separator", ",;\t")
def test_a_stated_decimal_mark_holds_with_every_separator(read, separator):
    text = two_columns(separator, "0 1", "1.250 1.300")
    assert (read(text, decimal=",")["y"].tolist(), read(text, decimal=".")["y"].tolist()) == ([1250, 1300], [1.25, 1.3])


@pytest.mark.parametrize("step", [1e-4, 0.001, 0.005, 0.01, 0.02, 1 / 30, 0.04, 0.1, 1])
def test_seconds_after_midnight_are_not_taken_for_day_numbers(read, step):
    times = [45718 + step * k for k in range(5)]
    assert read("time,y\n" + "".join(f"{time},1\n" for time in times))["time"].tolist() == times


def test_options_settle_what_is_ambiguous(read, tmp_path):
    assert read("time;y\n0;1.250\n1;1.500\n", decimal=",")["y"].tolist() == [1250, 1500]
    assert read("time,y\n10:30,1\n10:31,2\n", time_format="%H:%M")["time"].tolist() == [0, 60]
    assert read("a,y\n5,1\n6,\n7,2\n", channels=["y"], time_step=4)["time"].tolist() == [0, 4, 8]
    assert read("0,1\n1,2\n", "column1", {"y": "column2"})["y"].tolist() == [1, 2]
    (tmp_path / "ru.csv").write_text("time,Скорость\n0,1\n", "cp1251")
    with pytest.raises(JaxcalError, match="encoding"):
        read_series(tmp_path / "ru.csv", channels=["Скорость"])
    assert read_series(tmp_path / "ru.csv", channels=["скорость"], encoding="cp1251")["скорость"] == 1


def test_a_row_that_the_logger_did_not_finish_is_left_out(read):
    start = "time,y,z\n0,345.5,1\n1,346.5,1\n"
    assert read(start + "2,34")["y"].tolist() == [345.5, 346.5]
    assert read(start + "2,34\n")["y"].tolist() == read(start + "2,34,")["y"].tolist() == [345.5, 346.5, 34]


@pytest.mark.parametrize("cells", [[0.5, 1.5, 2.5, 3], [100, 60, 20, 0], [1.25, 1.25, 1.25, 1.25]])
def test_a_whole_last_row_needs_no_line_break(read, cells):
    assert read("time,y" + "".join(f"\n{k},{cell}" for k, cell in enumerate(cells)))["y"].tolist() == cells


@pytest.mark.parametrize("form", ["({})", "{}%", "{}-", "${}", "{} V"])
def test_a_column_of_adorned_numbers_is_not_dropped_as_text(read, form):
    with pytest.raises(JaxcalError, match="in row 2 of 'a' is not a number"):
        read("time,y,a\n" + "".join(f"{k},1,{form.format(k + 0.5)}\n" for k in range(3)))


def test_missing_names_the_values_that_stand_for_a_blank(read):
    text = "time,y,z\n0,ERR,-9999\n1,-9999.0,0\n2,36,5\n"
    series = read(text, missing=[-9999, "ERR"], units={"y": ("km/h", "m/s")})
    np.testing.assert_equal(series, {"time": [0, 1, 2], "y": [np.nan, np.nan, 10], "z": [np.nan, 0, 5]})
    series = read(text, missing={"y": "ERR", "z": 0})
    np.testing.assert_equal(series, {"time": [0, 1, 2], "y": [np.nan, -9999, 36], "z": [-9999, np.nan, 5]})
    with pytest.raises(JaxcalError, match="missing names 'zz'"):
        read(text, channels=["z"], missing={"zz": 0})


@pytest.mark.parametrize(("row", "remedy"), [("1,ERR", "or name it in missing=.$"), ("ERR,1", "Correct that cell.$")])
def test_missing_is_offered_for_a_channel_and_not_for_the_times(read, row, remedy):
    with pytest.raises(JaxcalError, match=remedy):
        read(f"time,y\n0,1\n{row}\n2,3\n3,4\n")


def test_a_step_logged_as_two_rows_keeps_its_area(read):
    rows = [(t, 10 * (k % 2)) for k in range(20) for t in (5 * k, 5 * k + 5)]
    series = read("time,y\n" + "".join(f"{t},{y}\n" for t, y in rows))
    assert np.trapezoid(series["y"], series["time"]) == 500


def test_a_unit_that_contradicts_the_header_is_refused(read):
    with pytest.raises(JaxcalError, match="states that 'y' is in 'mph'"):
        read("time,y [mph]\n0,36\n", channels=["y"], units={"y": ("km/h", "m/s")})
    assert read("time,y [C]\n0,0\n", channels=["y"], units={"y": ("degC", "K")})["y"] == 273.15


@pytest.mark.parametrize(
    ("old", "new", "factor"),
    [("kNm", "Nm", 1000), ("Nm/s", "W", 1), ("rad/Nm", "rad/kNm", 1000), ("mNms", "J*s", 1e-3), ("%", "1", 0.01)],
)
def test_units_as_engineers_spell_them(old, new, factor):
    assert convert(np.ones(1), old, new, name="y") == pytest.approx(factor)


def test_the_arrays_can_be_changed_in_place(read):
    assert all(values.flags.writeable for values in read("time,y,z\n0.5,1.5,1\n1.5,2.5,2\n").values())


def test_the_times_are_not_taken_for_a_channel_in_another_case(read):
    with pytest.raises(JaxcalError, match="holds the times"):
        read("t,y\n0,1\n", channels=["T"])


def test_decimal_commas_that_begin_far_down_the_file(read):
    text = "time\ty\n" + "".join(f"{k}\t0\n" for k in range(2500)) + "2500\t1,250\n2501\t2,5\n"
    assert read(text)["y"][-2:].tolist() == [1.25, 2.5]


@pytest.mark.parametrize(
    ("stamps", "seconds"),
    [
        (["2025-05-14T23:59:59.999Z", "2025-05-15T00:00:00Z"], 0.001),
        (["2025-03-30 01:59:59+01:00", "2025-03-30 03:00:00+02:00"], 1),
        (["14-05-2025 22:49:33.900 -0500", "14-05-2025 22:49:34 -0500"], 0.1),
        (["03.04.2025 10:00:00", "03.04.2025 10:00:00,25"], 0.25),
        (["12/31/2024 11:59:59 PM", "01/01/2025 12:00:01 AM"], 2),
        (["20200131", "20200201"], 86400),
        (["20200131235959", "20200201000001"], 2),
        (["3 May 2025 10:00", "3 May 2025 10:01"], 60),
        (["23:59:59.5", "00:00:00.5"], 1),
        (["11:59:59 AM", "1:00:00 PM"], 3601),
        (["0 days 23:59:59", "1 days 00:00:00.5"], 1.5),
        (["59:59.9", "00:00.1"], 0.2),
    ],
)
def test_stamps_become_seconds(read, stamps, seconds):
    assert read(f"Time;y\n{stamps[0]};1\n{stamps[1]};2\n")["time"].tolist() == [0, seconds]


@pytest.mark.parametrize("dates", [("2025-05-14", "2025-05-16"), (20250514, 20250516), (45791, 45793)])
def test_a_date_beside_the_clock_counts(read, dates):
    series = read(f"Date,Time,y\n{dates[0]},10:00:00,1\n{dates[1]},10:00:01,2\n")
    np.testing.assert_equal(dict(series), {"time": [0, 2 * 86400 + 1], "y": [1, 2]})
    assert str(series.origin.date) == "2025-05-14 10:00:00"


def test_epoch_stamps_and_large_values_keep_their_digits(read):
    series = read("time,p\n1747280973.001,100000.01\n1747280973.002,100000.02\n")
    np.testing.assert_equal(series, {"time": [1747280973.001, 1747280973.002], "p": [100000.01, 100000.02]})


def test_channels_of_different_rates_are_not_filled_in(read):
    series = read("time,fast,slow,label\n0,1,,a\n0.5,2\n1,3,9,b\n")
    np.testing.assert_equal(series, {"time": [0, 0.5, 1], "fast": [1, 2, 3], "slow": [np.nan, np.nan, 9]})


def test_a_window_and_a_new_zero(read):
    text = "time,y\n" + "".join(f"2025-05-14 22:49:{30 + k}-05:00,{k}\n" for k in range(6))
    np.testing.assert_equal(read(text, window=(2, 3)), {"time": [2, 3], "y": [2, 3]})
    np.testing.assert_equal(read(text, window=("2025-05-14 22:49:34", None), time_zero="start")["y"], [4, 5])
    np.testing.assert_equal(read(text, window=(None, 1), time_zero="2025-05-15 03:49:31Z")["time"], [-1, 0])
    with pytest.raises(JaxcalError, match="The log runs from 2025-05-14 22:49:30-05:00 to 2025-05-14 22:49:35"):
        read(text, window=(10, 20))


@pytest.mark.parametrize("day", [("", ""), ("2025-05-14 ", "2025-05-15 ")])
def test_a_clock_time_after_midnight_is_on_the_next_day(read, day):
    text = f"time,y\n{day[0]}23:50:00,1\n{day[1]}00:10:00,2\n{day[1]}00:20:00,3\n"
    for start in ("00:05", "0:05:00", "12:05 AM", "2025-05-15 12:05 AM" if day[0] else "00:10"):
        assert read(text, window=(start, None))["y"].tolist() == [2, 3]
    assert read(text, window=("23:00", "00:30"), time_zero="00:10")["time"].tolist() == [-1200, 0, 600]


@pytest.mark.parametrize("day", ["03.04.2025", "03/04/2025", "04/03/2025", "3 April 2025"])
def test_the_date_of_a_window_is_read_so_that_it_lies_in_the_log(read, day):
    text = "time,y\n2025-04-03 10:00,1\n2025-04-03 11:00,2\n"
    assert read(text, window=(f"{day} 10:30", None))["y"].tolist() == [2]


def test_a_window_whose_day_and_month_could_be_swapped_is_refused(read):
    with pytest.raises(JaxcalError, match="could be swapped"):
        read("time,y\n2025-01-01,1\n2025-12-31,2\n", window=("03/04/2025", None))
    text = "time,y\n03/04/2025 10:00,1\n03/04/2025 11:00,2\n"
    with pytest.raises(JaxcalError, match="time_format"):
        read(text, window=("2025-03-04 10:30", None))
    assert read(text, window=("2025-03-04 10:30", None), time_format="%m/%d/%Y %H:%M")["y"].tolist() == [2]


def test_only_declared_units_are_converted(read):
    text = "t,v,a,temp,n\nms,km/h,m/s2,°C,rpm\n500,36,2,20,60\n"
    assert read(text) == {"time": 500, "v": 36, "a": 2, "temp": 20, "n": 60}
    wanted = {"time": "s", "v": ("kph", "m/s"), "a": "g0", "temp": "K", "n": "rad/s"}
    converted = np.concatenate(list(read(text, units=wanted).values()))
    np.testing.assert_allclose(converted, [0.5, 10, 2 / 9.80665, 293.15, 2 * np.pi])


@pytest.mark.parametrize(
    ("units", "message"),
    [
        ({"y": ("km/h", "kg")}, "Cannot convert 'y'"),
        ({"y": ("g", "m/s^2")}, "g0"),
        ({"y": ("rpm", "Hz")}, "angle"),
        ({"y": ("furlongz", "m")}, "not known"),
        ({"y": ("m**9**9**9", "m")}, "not known"),
        ({"y": "m/s"}, "states no unit"),
        ({"yy": ("m", "km")}, "Did you mean 'y'"),
    ],
)
def test_units_that_cannot_be_right_are_refused(read, units, message):
    with pytest.raises(JaxcalError, match=message):
        read("time,y\n0,1\n", units=units)


@pytest.mark.parametrize("limit", ["bytes", "rows", "columns", "values"])
def test_a_file_past_a_limit_is_refused(tmp_path, monkeypatch, limit):
    path = tmp_path / "log.csv.gz"
    path.write_bytes(gzip.compress((",".join(["0"] * 600) + "\n").encode() * 600))
    monkeypatch.setitem(LIMITS, limit, 5000 if limit == "bytes" else 500)
    with pytest.raises(JaxcalError, match=f"limit of .* {limit}"):
        read_series(path)


def test_a_missing_file_gets_the_nearest_name(tmp_path):
    (tmp_path / "track.csv").touch()
    with pytest.raises(JaxcalError, match=r"Did you mean 'track\.csv'"):
        read_series(tmp_path / "trak.csv")


TEXTS = ["=1+1", "+a", "-b", "@SUM(A1)", "'=quoted", "a;b", "a, b", 'say "x"', "two\nlines", "a$b_{c", "<script>", "µ"]


@settings(max_examples=40)
@given(
    names=st.lists(st.sampled_from([*TEXTS, "id", "R0 [Ohm]"]), min_size=2, max_size=2, unique=True),
    rows=st.lists(st.tuples(st.sampled_from(TEXTS), st.floats(allow_nan=False, width=64)), min_size=1, max_size=4),
)
def test_an_exported_table_holds_no_formula_and_reads_back_whole(tmp_path_factory, names, rows):
    frame, path = pd.DataFrame(rows, columns=names), tmp_path_factory.mktemp("tables") / "table.csv"
    write_table(frame, path)
    written = pd.read_csv(path)
    assert not any(text.startswith(tuple("=+-@")) for text in [*written.columns, *written.iloc[:, 0]])
    pd.testing.assert_frame_equal(read_table(path), frame, check_exact=True)


@pytest.mark.parametrize("columns", [{"R0 [Ohm]": [1.5, 2.5]}, {"run": [0, 1], "0.5": [2.5, np.nan], "1": [4.5, 5.0]}])
def test_one_column_and_numbers_as_names_read_back(tmp_path, columns):
    write_table(pd.DataFrame(columns), tmp_path / "table.csv")
    pd.testing.assert_frame_equal(read_table(tmp_path / "table.csv"), pd.DataFrame(columns))


@pytest.mark.parametrize("cut", ["", "3,4", "3,", pytest.param("\0" * 100_000, id="long")])
def test_zero_bytes_after_a_loss_of_power_are_left_out_with_the_broken_row(read, cut):
    series = read("time,y\n0,1.5\n1,-nan(ind)\n2,3.5\n" + cut + "\0" * 512)
    np.testing.assert_array_equal([series["time"], series["y"]], [[0, 1, 2], [1.5, np.nan, 3.5]])


def test_arguments_of_the_wrong_kind_get_a_message(read):
    for options, message in [({"time": 0}, "by name"), ({"channels": [1]}, "by name"), ({"units": "m"}, "by channel")]:
        with pytest.raises(JaxcalError, match=message):
            read("time,y\n0,1\n", **options)
    with pytest.raises(JaxcalError, match="not a DataFrame"):
        read_series(pd.DataFrame(CLEAN))


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
@pytest.mark.parametrize(
    "header",
    ["t (s), level (m)", "t [s]  level [m]", "t [s] level [m]", "t [s];level [m]", "Rig 2\nt, level\ns, m"],
)
def test_a_header_that_was_typed_for_savetxt_may_have_its_own_separator(tmp_path, header, delimiter):
    np.savetxt(tmp_path / "log.txt", [[0, 0.5], [1, 0.25], [2, 2]], header=header, delimiter=delimiter)
    series = read_series(tmp_path / "log.txt", channels=["level"], units={"level": "cm"})
    np.testing.assert_allclose([series["time"], series["level"]], [[0, 1, 2], [50, 25, 200]])


@pytest.mark.parametrize(
    ("unit", "wanted", "factor"), [("kOhm.m", "ohm*m", 1000), ("rev/s", "rpm", 60), ("kmph", "m/s", 1 / 3.6)]
)
def test_other_tools_spellings_of_units(unit, wanted, factor):
    assert convert(np.ones(1), unit, wanted, name="y") == pytest.approx(factor)


def test_a_padded_row_of_units_leaves_the_names_above_it_apart(read):
    assert read("time level\ns    m\n0    1\n1    2\n", units={"level": "cm"})["level"].tolist() == [100, 200]
