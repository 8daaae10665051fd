"""Build paper/jaxcal.pdf from experiments/results and benchmarks/results."""

import json
from pathlib import Path

import typst

ROOT = Path(__file__).resolve().parents[1]


def compiler(root: Path) -> typst.Compiler:
    """Typst cannot list a folder, so it is told which experiments and benchmark results there are."""
    scripts = {path.stem for path in root.glob("experiments/[!_]*.py")} - {"harness"}
    benchmarks = {path.stem for path in root.glob("benchmarks/results/*.json")}
    names = {"experiments": json.dumps(sorted(scripts)), "benchmarks": json.dumps(sorted(benchmarks))}
    return typst.Compiler(str(root / "paper" / "main.typ"), root=str(root), ignore_system_fonts=True, sys_inputs=names)


def build(root: Path = ROOT) -> Path:
    """Write the PDF. A missing result file, row or figure stops the build, and leaves any earlier PDF as it is."""
    output = root / "paper" / "jaxcal.pdf"
    try:
        compiler(root).compile(output=str(output))
    except typst.TypstError as error:
        raise SystemExit(
            f"{error.diagnostic}\nThe paper was not built. Where a result is missing, run "
            "`python -m experiments NAME` or `python -m benchmarks NAME`."
        ) from None
    return output


if __name__ == "__main__":
    print(f"wrote {build()}")
