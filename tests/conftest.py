import pytest
from hypothesis import HealthCheck, settings

from benchmarks.harness import DATA

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=20, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """The folder of public data. Tests that need it are skipped without it."""
    if not DATA.is_dir():
        pytest.skip("public data not found: set JAXCAL_DATA")
    return DATA
