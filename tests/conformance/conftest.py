import pytest

from lfnf.conformance.cases import load_vector_cases


@pytest.fixture(scope="session")
def cases_by_name():
    return {case.name: case for case in load_vector_cases()}
