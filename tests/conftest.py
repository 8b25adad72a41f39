import pytest

from tests.servers import Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A service with the default limits, for the tests that do it no harm."""
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server
