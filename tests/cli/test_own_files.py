from jaxcal.cli.own_files import own_file, take_away
from jaxcal.cli.result_files import write_result


def write(folder, name, text):
    with own_file(folder, name) as path:
        path.write_text(text)


def contents(folder):
    return {path.name: path.read_text() for path in folder.glob("[!.]*") if path.is_file()}


def test_a_file_of_the_users_is_neither_replaced_nor_removed(tmp_path):
    (tmp_path / "draws.csv").write_text("mine")
    take_away(tmp_path, "draws.csv")
    for text in ("first", "second"):
        write(tmp_path, "draws.csv", text)
    assert contents(tmp_path) == {"draws.csv": "mine", "draws-jaxcal.csv": "second"}
    take_away(tmp_path, "draws.csv")
    assert contents(tmp_path) == {"draws.csv": "mine"}


def test_a_file_that_the_user_has_edited_is_kept(tmp_path):
    write(tmp_path, "to_run.csv", "first")
    (tmp_path / "to_run.csv").write_text("with my notes")
    take_away(tmp_path, "to_run.csv")
    write(tmp_path, "to_run.csv", "second")
    assert contents(tmp_path) == {"to_run.csv": "second", "to_run-edited.csv": "with my notes"}


def test_the_files_of_a_result_from_before_the_list_are_known(tmp_path):
    for name in ("result.json", "result.npz", "report.html", "draws.csv"):
        (tmp_path / name).write_text('{"kind": "fit"}')
    write_result({"kind": "sensitivity"}, tmp_path)
    assert contents(tmp_path).keys() == {"result.json", "draws.csv"}  # a fit writes no draws
    assert contents(tmp_path / "fit").keys() == {"result.json", "result.npz", "report.html"}
