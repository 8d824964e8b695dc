import pytest

from tests.verify.pairs import lab_for


@pytest.fixture(scope="session")
def lab(lavapipe):
    with lab_for(lavapipe) as lab:
        yield lab


@pytest.fixture(scope="session")
def each_lab(device):
    with lab_for(device) as lab:
        yield lab
