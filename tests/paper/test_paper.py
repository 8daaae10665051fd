"""The paper builds from the stored results alone, follows them, and stops when one is missing."""

import json
import re
import shutil

import pytest

from benchmarks.harness import loaded_sources
from paper.__main__ import ROOT, build, compiler, stale


@pytest.fixture
def clone(tmp_path):
    for folder in ("paper", "experiments/results", "benchmarks/results"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.pdf"))
    for script in ROOT.glob("experiments/*.py"):
        shutil.copy(script, tmp_path / "experiments")
    return tmp_path


def edit(path, change):
    result = json.loads(path.read_text("utf-8"))
    change(result)
    path.write_text(json.dumps(result), "utf-8")


def words(node):
    if isinstance(node, dict):
        return node["text"] if isinstance(node.get("text"), str) else words(list(node.values()))
    return "".join(map(words, node)) if isinstance(node, list) else ""


def cells(root):
    return [words(cell) for table in json.loads(compiler(root).query("table")) for cell in table["children"]]


def test_a_fresh_clone_builds_without_warnings(clone):
    assert build(clone).read_bytes().startswith(b"%PDF")
    assert compiler(clone).compile_with_warnings()[1] == []


def test_every_claim_is_printed_with_its_verdict_and_evidence(clone):
    text = "#panic() *not bold* $x$ <b>"
    failing = {"source": "A source", "claim": text, "status": "not reproduced", "correction": "", "evidence": text}
    edit(clone / "experiments/results/rates.json", lambda result: result["claims"].append(failing))
    printed = cells(clone)
    lines = list(zip(printed, printed[1:], printed[2:], strict=False))
    for path in clone.glob("experiments/results/*.json"):
        for claim in json.loads(path.read_text("utf-8"))["claims"]:
            assert any(
                claim["claim"] in a and b.startswith(claim["status"]) and claim["evidence"] in c for a, b, c in lines
            )


def test_a_new_loss_is_listed_and_a_win_is_not(clone):
    def row(case, value, peer_value):
        return {"case": case, "quantity": "s", "value": value, "peer": "rival", "peer_value": peer_value, "target": ""}

    rows = [row("lost", 12345.6, 0.099996), row("won", 1, 2), row("bound", 2, 1) | {"peer": "the bare loop"}]
    for quantity in ("covered, %", "right, of 80"):
        rows += [
            row("more", 90, 50) | {"quantity": quantity},
            row(f"fewer {quantity}", 50, 90) | {"quantity": quantity},
        ]
    edit(clone / "benchmarks/results/ablation.json", lambda result: result["rows"].append(row("rule", 2, 1)))
    (clone / "benchmarks/results/new.json").write_text(json.dumps({"method": "A title.", "rows": rows}))
    printed = cells(clone)
    assert printed[printed.index("lost") :][:5] == ["lost", "s", "12,346", "rival", "0.100"]
    assert {"fewer covered, %", "fewer right, of 80"} <= {*printed}
    assert not {"won", "bound", "more", "rule"} & {*printed}


def test_a_gpus_record_is_drawn_and_only_results_of_other_code_are_stale(clone):
    path = shutil.copy(clone / "benchmarks/results/kernels.json", clone / "benchmarks/results/kernels@card.json")
    edit(path, lambda result: result.update(sources=loaded_sources(), environment={"hardware": "a fine card"}))
    edit(
        clone / "benchmarks/results/kernels.json",
        lambda result: result.update(sources=loaded_sources() | {"digest": "other"}),
    )
    edit(clone / "experiments/results/rates.json", lambda result: result["sources"].update(digest="other"))
    found = stale(clone)
    assert "rates" in found["experiments"] and {"kernels", "kernels@card"} & {*found["benchmarks"]} == {"kernels"}
    assert "a fine card" in words(json.loads(compiler(clone).query("<kernels>")))


@pytest.mark.parametrize(
    "file",
    [
        "benchmarks/results/runs.json",
        "experiments/results/loss_selection.json",
        "experiments/results/rates_on_load-excess.png",
    ],
)
def test_a_missing_file_is_named_and_the_last_pdf_is_kept(clone, file):
    (clone / file).unlink()
    (clone / "paper/jaxcal.pdf").write_bytes(b"earlier")
    with pytest.raises(SystemExit, match=file.rpartition("/")[2]):
        build(clone)
    assert (clone / "paper/jaxcal.pdf").read_bytes() == b"earlier"


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("benchmarks/results/runs.json", {"rows": []}, "runs.json has no row"),
        ("experiments/results/rates.json", {"size": "quick"}, "rates.json is not from a full-size run"),
        ("experiments/results/rates.json", {"format": 2}, "rates.json has a format"),
    ],
)
def test_an_unfit_result_stops_the_build(clone, file, change, message):
    edit(clone / file, lambda result: result.update(change))
    with pytest.raises(SystemExit, match=message):
        build(clone)


def test_no_figure_is_typed_into_the_prose():
    """A decimal or a percentage may only be a length, a constant of the code, or a number of the source's own."""
    for path in ROOT.glob("paper/sections/*.typ"):
        lines = [line for line in path.read_text("utf-8").splitlines() if not line.startswith("#let")]
        prose = re.sub(r'"[^"\n]*"|width: \d+%|(Proposition|Theorem|Table) [\d.]+|\(4\.2\.2\)', "", "\n".join(lines))
        assert re.findall(r"(?<![\w.])(?<![+>] )(?:\d+\.\d+(?![\dpce])|\d+%)", prose) == [], path.name
