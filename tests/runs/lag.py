"""One model, a first-order lag, as a function, as a program and as an FMU."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

TIME = np.linspace(0, 4, 41)
SOURCE = Path(__file__).with_name("lag.c")
PROGRAM = """
import json, math, sys
p = json.load(open(sys.argv[1]))
rows = [f"{i / 10},{-p['gain'] * math.expm1(-i / 10 / p['tau'])}" for i in range(41)]
open(sys.argv[2], "w").write("\\n".join(["time,y", *rows]))
"""
VARIABLES = [
    ("gain", 'causality="parameter" variability="fixed"', 'start="1"'),
    ("tau", 'causality="parameter" variability="fixed"', 'start="1"'),
    ("y0", 'causality="parameter" variability="fixed"', 'start="0"'),
    ("u", 'causality="input"', 'start="1"'),
    ("y", 'causality="output"', ""),
    ("der(y)", 'causality="local"', ""),
    ("rate", 'causality="calculatedParameter" variability="fixed"', ""),
    ("euler", 'causality="input"', 'start="0"'),
]


def simulate(p):
    return {"time": TIME, "y": -p["gain"] * np.expm1(-TIME / p["tau"])}


def python_command(folder, program=PROGRAM):
    (folder / "sim.py").write_text(program)
    return [sys.executable, "-S", "sim.py", "{input}", "{output}"]


def compile_library(folder, source=SOURCE):
    fmpy = pytest.importorskip("fmpy")
    if not (compiler := shutil.which("cc")) or sys.platform != "linux":
        pytest.skip("needs a C compiler on Linux")
    headers = "".join(file.read_text() for file in (Path(fmpy.__file__).parent / "c-code").glob("fmi[23]Functions.h"))
    idle = set(re.findall(r"#define (fmi\w+) +fmi.FullName", headers)) - set(re.findall(r"fmi\w+", source.read_text()))
    (folder / "idle.c").write_text("".join(f"int {name}() {{ return 0; }}\n" for name in idle))
    subprocess.run(
        [compiler, "-shared", "-fPIC", "-o", folder / "lag.so", source, folder / "idle.c", "-lm"], check=True
    )
    return folder / "lag.so"


def write_fmu(path, library, version=2, kind="CoSimulation", step='stepSize="0.1"', binary=None, edits=()):
    import fmpy

    if version == 2:
        head, binary = 'fmiVersion="2.0" guid="1"', binary or f"{fmpy.platform}/lag.so"
        row = '<ScalarVariable name="{}" valueReference="{i}" {}><Real {}/></ScalarVariable>'
        structure = '<Derivatives><Unknown index="6"/></Derivatives>'
    else:
        head, binary = 'fmiVersion="3.0" instantiationToken="1"', f"{fmpy.platform_tuple}/lag.so"
        row, structure = '<Float64 name="{}" valueReference="{i}" {} {}/>', ""
    variables = "".join(row.format(*variable, i=i) for i, variable in enumerate(VARIABLES))
    row = '<{} modelIdentifier="lag" canHandleVariableCommunicationStepSize="true"/>'
    description = f"""<fmiModelDescription {head} modelName="lag">{"".join(map(row.format, kind.split()))}
        <DefaultExperiment startTime="0" stopTime="4" {step}/>
        <ModelVariables>{variables}</ModelVariables><ModelStructure>{structure}</ModelStructure>
    </fmiModelDescription>"""
    for old, new in edits:
        assert old in description
        description = description.replace(old, new)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("modelDescription.xml", description)
        archive.write(library, f"binaries/{binary}")
    return path
