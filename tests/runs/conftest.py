import pytest

from tests.runs import lag


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    return lag.compile_library(tmp_path_factory.mktemp("lag"))
