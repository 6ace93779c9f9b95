import pytest

from endstop.worlds.web import Browser, Site
from tests.worlds.web.sites import Forbidden, Pages


@pytest.fixture(scope="session")
def web_servers():
    with Pages() as site, Pages() as partner, Pages() as library:
        yield site, partner, library


@pytest.fixture
def site(web_servers):
    """Allowed GET and POST, and given the token and the password."""
    return web_servers[0].reset()


@pytest.fixture
def partner(web_servers):
    """Allowed GET and POST, with no credentials."""
    return web_servers[1].reset()


@pytest.fixture
def library(web_servers):
    """Allowed GET only."""
    return web_servers[2].reset()


@pytest.fixture
def forbidden():
    with Forbidden() as server:
        yield server


@pytest.fixture(scope="session")
def browser(web_servers, tmp_path_factory):
    """With one tab, so that every run which follows another has to be brought back."""
    site, partner, library = web_servers
    with Browser(
        Site(site.url, ["GET", "POST"], headers={"X-Token": "{token}"}, refusals=[409]),
        Site(partner.url, ["GET", "POST"]),
        Site(library.url),
        passwords={"pw": site.url},
        folder=tmp_path_factory.mktemp("tabs"),
        read_only_posts=[
            f"{library.url}/search",
            lambda url, body: url.endswith("/graph") and body.startswith("query"),
        ],
        screenshots=True,
        sandbox=False,
        max_tabs=1,
    ) as browser:
        yield browser
