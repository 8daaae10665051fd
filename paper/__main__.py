"""Build paper/jaxcal.pdf from experiments/results and benchmarks/results."""

import json
from pathlib import Path

import typst

from benchmarks.harness import ROOT, is_current
from experiments.harness import FORMAT, up_to_date


def stale(root: Path) -> dict[str, list[str]]:
    """The stored results that other code than today's has made."""

    def is_fresh(path: Path) -> bool:
        result = json.loads(path.read_text("utf-8"))
        if path.parent.parent.name == "experiments":
            return result["format"] == FORMAT and up_to_date(path)
        return is_current(result)

    return {
        kind: sorted(path.stem for path in root.glob(f"{kind}/results/*.json") if not is_fresh(path))
        for kind in ("experiments", "benchmarks")
    }


def compiler(root: Path) -> typst.Compiler:
    """Typst cannot list a folder, so it is told which experiments and benchmark results there are."""
    scripts = {path.stem for path in root.glob("experiments/[!_]*.py")} - {"harness"}
    benchmarks = {path.stem for path in root.glob("benchmarks/results/*.json")}
    names = {"experiments": json.dumps(sorted(scripts)), "benchmarks": json.dumps(sorted(benchmarks))}
    names["stale"] = json.dumps(stale(root))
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
    for kind, names in stale(ROOT).items():
        if names:
            print(f"These {kind} are stale, as the code has changed since: python -m {kind} {' '.join(names)}")
