import graphlib
import subprocess
import sys

import grimp


def test_no_modules_import_each_other_in_a_circle():
    """Imports within functions or for types count, and so does each ``__init__`` that an import from outside runs."""
    graph = grimp.build_graph("jaxcal", cache_dir=None)
    graph.remove_import(importer="jaxcal.data.experiment", imported="jaxcal.problem.noise")  # as in pyproject.toml

    def packages(module):
        return {module.rsplit(".", depth)[0] for depth in range(module.count(".") + 1)}

    def needs(module):
        imported = graph.find_modules_directly_imported_by(module)
        return imported | {package for name in imported for package in packages(name) - packages(module)}

    order = list(graphlib.TopologicalSorter({module: needs(module) for module in graph.modules}).static_order())
    assert order.index("jaxcal.workflow.driver") < order.index("jaxcal.workflow.calibrate")


def test_a_plain_import_is_light_and_reaches_the_documented_names():
    program = """
import sys, jaxcal
assert not {"numpy", "pandas", "jax"} & set(sys.modules)
jaxcal.fit, jaxcal.calibrate, jaxcal.FitResult, jaxcal.strategies.search.propose, jaxcal.runs.store.read_store
assert issubclass(jaxcal.CalibrationResult, jaxcal.FitResult) and "jax" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_every_exported_name_loads():
    import jaxcal

    assert all(getattr(jaxcal, name).__name__.endswith(name) for name in jaxcal.__all__)
