"""The dashboard in a real browser, and hostile text in every view."""

import os
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import replace
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from bayestream_workers.local.servers import HOST, Redis, free_port
from support.configs import textbook
from support.service import BAYESTREAM, bayestream, wait_for

HOSTILE = '<img src=x onerror="alert(1)"><a href="//x">\x1b[2J[bold]%{y}'
TOKEN = "a-token-of-some-length"
expect.set_options(timeout=30_000)


def get(url, **headers):
    try:
        with urlopen(Request(url, headers=headers), timeout=20) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


@contextmanager
def dashboard(servers, **environment):
    port = free_port()
    command = [*BAYESTREAM, "dashboard", "--port", str(port), "--kafka", servers.kafka, "--redis", servers.redis]

    def answers():
        with suppress(URLError):
            return get(f"http://{HOST}:{port}/")

    with subprocess.Popen(command, env={**os.environ, **environment}) as process:
        try:
            wait_for(answers)
            yield f"http://{HOST}:{port}"
        finally:
            process.kill()


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(viewport={"width": 390, "height": 800}, color_scheme="dark"), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: errors.append(dialog))
    page.on(
        "request", lambda request: request.url.startswith((f"http://{HOST}", "data:")) or errors.append(request.url)
    )
    yield page
    page.close()
    assert errors == []


def test_the_urn_live_and_hostile_text_in_every_view(service, servers, page):
    urn, tokens = service("urn"), service(textbook({"word": {"likelihood": "categorical"}}))
    labels = [HOSTILE, "__proto__", *(f"class {number}" for number in range(37))]
    tokens.produce(
        [
            *({"id": f"{HOSTILE}{turn}", "word": label, "label": label} for turn in range(5) for label in labels),
            HOSTILE.encode(),
        ]
    )
    tokens.produce([{"word": HOSTILE, "label": HOSTILE}])
    urn.start(tokens.path)
    urn.produce([{"ball": "red"}] * 8)
    urn.await_metric("records", 8)
    tokens.await_metric("records", 196)
    with dashboard(servers) as url:
        page.goto(f"{url}/#{urn.name}")
        expect(page.locator("#belief .point")).to_have_count(8)
        urn.produce([{"ball": "green"}] * 4)
        expect(page.locator("#belief .point")).to_have_count(12)
        assert page.evaluate("document.getElementById('belief').data[0].y.at(-1)") == pytest.approx(0.967365, abs=1e-6)

        page.click(f"nav a[href='#{tokens.name}']")
        expect(page.locator("#shares .ytick")).to_have_count(39)
        for table in ("telling", "predictions", "rejects"):
            expect(page.locator(f"#{table}")).to_contain_text("<img src=x")
        page.fill("#lookup-text", "class 3")
        page.click("#lookup-form button")
        expect(page.locator("#lookup td")).to_have_text(["class 3", "word", "class 3", "5"])
        page.fill("#explain-text", '{"word": "class 3", "label": "class 4"}')
        page.click("#explain-form button")
        expect(page.locator("#verdict")).to_contain_text("Prediction: class 3")
        assert page.locator("main img, main a").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 390

        families = text_string_to_metric_families(get(f"{url}/metrics")[1])
        samples = {
            own.name: own.value
            for family in families
            for own in family.samples
            if own.labels.get("model") == tokens.name
        }
        wanted = {"records_total": 196, "rejects_total": 1, "model_cells": 39, "workers": 1, "lag_offsets": 0}
        assert {f"bayestream_{name}_ratio" for name in ("precision", "predicted", "missing", "coverage")} < {*samples}
        assert {name: samples[f"bayestream_{name}"] for name in wanted} == wanted

    views = [
        ["state"],
        ["state", "--json"],
        ["tail", "--from-start", "--count", 1],
        ["tail", "--from-start", "--count", 1, "--rejected"],
    ]
    for view in views:
        shown = tokens.cli(*view).stdout
        assert ("<img src=x" in shown, "\x1b" in shown) == (True, False), view
    assert "<img" not in urn.log.read_text()


def test_it_says_when_there_is_no_model_and_when_a_server_is_down(service, servers, page, tmp_path):
    redis = Redis(tmp_path / "redis", free_port())
    redis.start()
    try:
        own = replace(servers, redis=f"redis://{HOST}:{redis.port}")
        with dashboard(replace(own, kafka=f"{HOST}:{free_port()}")) as url:
            page.goto(url)
            expect(page.locator("#notice")).to_contain_text("no model in this Redis yet")
            service("urn", on=own).cli("reset", "--yes")
            expect(page.locator("#notice")).to_contain_text("cannot reach Kafka")
            redis.stop()
            expect(page.locator("#notice")).to_contain_text("cannot reach Redis")
            assert "bayestream_redis_up 0" in get(f"{url}/metrics")[1]
    finally:
        redis.stop()


def test_the_host_header_and_the_token(servers):
    with dashboard(servers) as url:
        assert [get(f"{url}/api/models", Host=host)[0] for host in ("localhost:1", "[::1]", "rebound.example")] == [
            200,
            200,
            400,
        ]
    with dashboard(servers, BAYESTREAM_DASHBOARD_TOKEN=TOKEN) as url:
        assert [get(f"{url}/metrics", Authorization=f"Bearer {token}")[0] for token in (TOKEN, "wrong")] == [200, 401]
    assert "BAYESTREAM_DASHBOARD_TOKEN" in bayestream("dashboard", "--host", "0.0.0.0", code=2).stderr
