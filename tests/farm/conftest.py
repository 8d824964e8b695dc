import pytest


@pytest.fixture(scope="package", autouse=True)
def own_certificates(tmp_path_factory):
    """Keep the certificates that a farm makes by itself out of the home folder of whoever runs the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield
