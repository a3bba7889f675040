import os
import shutil
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import pytest
from hypothesis import settings
from playwright.sync_api import sync_playwright

from bayestream.config.servers import Servers
from support.servers import shared_servers
from support.service import Service

# The first call of a kernel compiles it, so no deadline can hold.
settings.register_profile("seeded", deadline=None, derandomize=True, max_examples=60, database=None)
settings.load_profile("seeded")


# A broker that lives for minutes would spend more on its optimising compiler than it gets back.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
SERVERS = pytest.StashKey[Servers]()


def servers_of(config):
    if SERVERS not in config.stash:
        stack = ExitStack()
        config.add_cleanup(stack.close)
        config.stash[SERVERS] = stack.enter_context(shared_servers())
    return config.stash[SERVERS]


def pytest_configure_node(node):
    """All of xdist's processes share one Kafka and one Redis."""
    node.workerinput["servers"] = asdict(servers_of(node.config))


@pytest.fixture(scope="session")
def servers(pytestconfig):
    given = getattr(pytestconfig, "workerinput", None)
    return Servers(**given["servers"]) if given else servers_of(pytestconfig)


@pytest.fixture
def service(servers, tmp_path):
    """Makes a model under a name of its own, from a shipped config or a dict."""
    made = []

    def make(config, on=servers, **changes):
        made.append(Service(on, tmp_path, config, **changes))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("BAYESTREAM_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs the public data sets: set BAYESTREAM_DATA (see docs/benchmarks.md)")
    return Path(folder).resolve()


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])
