"""FMI 3 arrays, structural parameters, state events and discrete inputs, on a row of leaking tanks."""

import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from jaxcal import FMU, JaxcalError
from jaxcal.data.series import resample
from jaxcal.runs.records import Job, Request
from tests.runs import lag

TIME = np.linspace(0, 2, 21)
N = '<Dimension valueReference="0"/>'
DESCRIPTION = f"""<fmiModelDescription fmiVersion="3.0" instantiationToken="1" modelName="tanks">
<ModelExchange modelIdentifier="tanks"/><DefaultExperiment stopTime="2" stepSize="0.1"/>
<TypeDefinitions><EnumerationType name="Mode"><Item name="dry" value="1"/><Item name="wet" value="2"/></EnumerationType>
</TypeDefinitions><ModelVariables>
<UInt64 name="n" valueReference="0" causality="structuralParameter" variability="fixed" start="2"/>
<Float64 name="A" valueReference="1" causality="parameter" variability="fixed" start="1 0 0 2">{N}{N}</Float64>
<Float64 name="u" valueReference="2" causality="input" start="1">{N}</Float64>
<Float64 name="x" valueReference="3" causality="output">{N}</Float64>
<Float64 name="der(x)" valueReference="4" derivative="3">{N}</Float64>
<Float64 name="full" valueReference="5" causality="parameter" variability="fixed" start="1e9"/>
<Int32 name="gear" valueReference="6" causality="input" start="0"/>
<Int32 name="shown" valueReference="7" causality="output"/>
<Enumeration name="mode" valueReference="8" causality="input" declaredType="Mode" start="1"/>
<Boolean name="on" valueReference="9" causality="input" start="false"/>
<String name="label" valueReference="10" causality="output"/>
</ModelVariables><ModelStructure>
<ContinuousStateDerivative valueReference="4"/><EventIndicator valueReference="3"/>
</ModelStructure></fmiModelDescription>"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tanks")
    library = lag.compile_library(folder, Path(__file__).with_name("tanks.c"))
    with zipfile.ZipFile(folder / "tanks.fmu", "w") as archive:
        archive.writestr("modelDescription.xml", DESCRIPTION)
        archive.write(library, f"binaries/{pytest.importorskip('fmpy').platform_tuple}/tanks.so")
    return folder / "tanks.fmu"


def run(path, inputs, conditions, channel="x[1]"):
    fmu = FMU(path).covering([{"time": TIME, channel: TIME}])
    fmu.check(list(inputs), [conditions])
    return fmu.run(Job(0, 0, Request(inputs, conditions)))


def filling(rate, inflow=1):
    return -inflow / rate * np.expm1(-rate * TIME)


@pytest.mark.parametrize(
    ("inputs", "conditions", "expected"),
    [
        ({"A[1,1]": 3.0}, {}, [filling(3), filling(2)]),
        ({"A[2, 2]": 3.0}, {"A": [[5, 0], [0, 6]], "mode": "wet", "on": True}, [filling(5), filling(3)]),
        ({}, {"time": TIME, "u[2]": 2 * TIME}, [filling(1), TIME - filling(2)]),
        ({}, {"time": TIME, "u": np.tile([2, 3], (21, 1))}, [filling(1, 2), filling(2, 3)]),
        ({"A[4,4]": 9.0}, {"n": 4, "A": np.eye(4)}, [*[filling(1)] * 3, filling(9)]),
    ],
)
def test_elements_of_arrays_are_set_driven_and_recorded(path, inputs, conditions, expected):
    output = run(path, inputs, conditions)
    for i, levels in enumerate(expected, start=1):
        np.testing.assert_allclose(resample(output, f"x[{i}]", TIME), levels, atol=2e-5)


def test_state_events_are_found_between_outputs(path):
    output = run(path, {"full": 0.55}, {})
    period = -np.log(1 - 0.55)
    np.testing.assert_allclose(resample(output, "x[1]", TIME), -np.expm1(-(TIME % period)), atol=1e-4)


def test_a_slowly_logged_gear_is_held(path):
    output = run(path, {}, {"time": np.arange(5), "gear": [4, np.nan, np.nan, 1, 1]})
    assert resample(output, "shown", np.array([0, 1, 2, 2.95, 3, 4])).tolist() == [4, 4, 4, 4, 1, 1]


@pytest.mark.parametrize(
    ("inputs", "conditions", "channel", "message"),
    [
        ({"A": 1.0}, {}, "shown", r"parameter 'A' is an array.*'A\[1,1\]'"),
        ({}, {}, "x", r"channel 'x' is an array.*'x\[1\]'"),
        ({"A[0,1]": 1.0}, {}, "shown", "Count from 1"),
        ({"A[1]": 1.0}, {}, "shown", r"shape \[2, 2\]"),
        ({}, {"n": 1}, "x[2]", r"no x\[2\]"),
        ({}, {"A": np.eye(3)}, "shown", r"shape \[2, 2\]"),
        ({}, {}, "label", "does not hold a number"),
        ({}, {"gear": 2.7}, "shown", "whole number"),
        ({}, {"gear": 2**31}, "shown", "whole number"),
        ({}, {"time": [0, 2], "gear": [1, 2.5]}, "shown", "cannot be 2.5"),
        ({}, {"mode": "damp"}, "shown", "dry.*wet"),
        ({}, {"on": "no"}, "shown", "true or false"),
        ({}, {"full": "high"}, "shown", "finite number"),
        ({}, {"n": 3}, "shown", "refuses.*'n': 3"),
        ({"n": 2}, {}, "shown", "Set it as a condition"),
    ],
)
def test_what_could_not_run_is_refused_by_the_check(path, inputs, conditions, channel, message):
    with pytest.raises(JaxcalError, match=message):
        FMU(path).covering([{"time": TIME, channel: TIME}]).check(list(inputs), [conditions])


def test_a_fraction_for_an_integer_parameter_is_refused_by_the_check_of_values(path):
    with pytest.raises(JaxcalError, match=r"'gear' cannot be 2\.5"):
        FMU(path).check_values("gear", [2, 2.5])


@pytest.mark.parametrize(
    ("inputs", "conditions", "version", "expected"),
    [
        ({"gear": 2}, {}, "1.0", ["gear", "Integer", "2"]),
        ({"n": 2**40}, {}, "2.0", ["n", "UInt64", str(2**40)]),
        ({"A[1,2]": 0.5, "A[2,1]": 3}, {}, "2.0", ["A", "Real", "1.0 0.5 3.0 2.0", "2", "2"]),
        ({"u[2]": 0.5}, {"n": 4, "u[4]": 7}, "2.0", ["u", "Real", "1.0 0.5 1.0 7.0", "4"]),
    ],
)
def test_a_parameter_set_holds_whole_variables_in_the_oldest_version_that_can(
    path, inputs, conditions, version, expected
):
    root = ElementTree.fromstring(FMU(path).input_files(inputs, conditions)["tanks.ssv"])
    (parameter,) = root.findall(".//{*}Parameter")
    typed, *dimensions = parameter
    found = [parameter.get("name"), typed.tag.split("}")[1], typed.get("value"), *(d.get("size") for d in dimensions)]
    assert (root.get("version"), found) == (version, expected)


def test_an_array_parameter_sets_the_elements_that_count_from_one(path):
    fmu = FMU(path).covering([{"time": TIME, "x[2]": TIME}])
    output = fmu({"A": np.array([[5.0, 0.0], [0.0, 3.0]])})
    np.testing.assert_allclose(resample(output, "x[2]", TIME), filling(3), atol=2e-5)
    with pytest.raises(JaxcalError, match=r"shape \[2, 2\]"):
        fmu({"A": np.eye(3)})
