"""`bayestream serve` over HTTP."""

import random
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice

import pytest

from bayestream_workers.cli.demo import streams
from bayestream_workers.local.servers import HOST, free_port, local_servers
from faults import poison
from support.configs import textbook
from support.doors import serving
from support.service import wait_for

WORDS = textbook({"word": {"likelihood": "categorical"}}, input={"tenant": "shop", "labels": ["a", "b"]})
HISTORY = [{"word": word, "label": label} for word, label in ("xa", "xa", "yb")]
AS_JSON = {"Content-Type": "application/json"}
TOKEN = "a-token-of-some-length"


def test_answers_equal_the_workers_and_labels_reach_the_model(service):
    model = service(WORDS)
    with serving(model) as door:
        assert (door.ask({"word": "x"})["prediction"], door.request("GET", "/readyz")[0]) == (None, 200)
        with model.running():
            model.produce(HISTORY)
            wait_for(lambda: door.ask({"word": "x"})["posterior"].get("a", 0) > 0.8)
            status, one = door.post("predict?shop=caf%C3%A9", {"word": "x"})
            _, many = door.post("predict", [{"id": 1, "word": "y"}, {"other": 1}, {"word": "z"}], Shop="north")
            _, lines = door.post("predict?keep=no", '{"word": "x"}\n{"word": "y"}\n')
            _, named = door.post("predict?id=r9", '{\n "word": "w"\n}')
            model.await_metric("records", 7)
            kept = [one, many[0], many[2], named]
            assert [own.pop("kept") for own in kept] == [True] * 4 and model.predictions()[3:] == kept
            assert (status, one["tenant"], many[0]["tenant"], named["id"]) == (200, "café", "north", "r9")
            assert "none of the configured columns" in many[1]["error"]
            assert [(own["prediction"], own["kept"], own["id"]) for own in lines] == [
                ("a", False, None),
                ("b", False, None),
            ]

            assert door.post("label", {"id": one["id"], "label": "b"})[0] == 202
            model.await_metric("late_labels", 1)
            assert door.post("label?label=b&id=r9", {"word": "w"})[0] == 202
            wait_for(lambda: model.hash("classes") == {"a": 2, "b": 3})
            assert (len(model.predictions()), model.rejects()) == (7, [])
            model.cli("reset", "--yes")
            wait_for(lambda: door.ask({"word": "x"})["posterior"] == {})
        assert 'outcome="kept"} 4.0' in door.request("GET", "/metrics")[1]
        assert f"/v1/{model.name}/label" in door.request("GET", "/openapi.json")[1]["paths"]
        assert f"POST /v1/{model.name}/predict" in door.request("GET", "/")[1]

        for route, body, headers, status, cause in [
            ("predict", "{oops", {}, 422, "not JSON"),
            ("predict", "[" * 100_000, {}, 422, "not a JSON array"),
            ("predict", [{}] * 10_001, {}, 413, "10000 records"),
            ("predict", "", {"Content-Length": "99999999"}, 413, "too large"),
            ("predict?tenant=x", {}, {}, 400, "unknown parameter"),
            ("predict", {"word": "x"}, {"Origin": "http://example.org"}, 403, "web page"),
            ("predict", {"word": "x"}, {"Host": "example.org"}, 400, "localhost"),
            ("label", {"id": 1, "label": "c"}, {}, 422, "not one of a, b"),
            ("label?label=c", {"word": "x"}, {}, 422, "not one of a, b"),
            ("../other/predict", {}, {}, 404, ""),
        ]:
            found, answer = door.post(route, body, **headers)
            assert (found, cause in answer["error"]) == (status, True), answer
        assert b"431" in door.exchange(b"GET / HTTP/1.1\r\nA: " + b"a" * 70_000, door.port)[:20]


@pytest.mark.long
@pytest.mark.parametrize("name", ["crime", "spam"])
def test_a_lone_record_gets_the_answer_that_it_would_among_many(name, service):
    chance, model = random.Random(0), service(name)
    mails = [(own, {"label": label}) for own, label in islice(streams.mails(chance), 110)]
    records = mails if name == "spam" else list(islice(streams.crime_reports(chance), 110))
    asked = [own[0].decode() if name == "spam" else own for own in records[100:]]
    with model.running(), serving(model) as door:
        for start in (0, 50):
            before = door.ask(asked[0])
            model.produce(records[start : start + 50])
            model.await_metric("records", start + 50)
            wait_for(lambda before=before: door.ask(asked[0]) != before)
            wait_for(lambda: door.post("predict?keep=no", asked, **AS_JSON)[1] == list(map(door.ask, asked)), 5)


@pytest.mark.long
def test_another_address_needs_a_token_and_spamd_a_list_of_networks(service):
    model = service("spam")
    assert "BAYESTREAM_SERVE_TOKEN" in model.cli("serve", "--host", "0.0.0.0", code=2).stderr
    assert "--spamd-allow" in model.cli("serve", "--host", "0.0.0.0", "--spamd-port", 1, code=2).stderr
    model.environment["BAYESTREAM_SERVE_TOKEN"] = TOKEN
    with serving(model, "--spamd-allow", "192.0.2.0/24", with_spamd=True) as door:
        assert [door.post("predict", "hi", Authorization=f"Bearer {own}")[0] for own in (TOKEN, "no")] == [200, 401]
        assert door.exchange(b"").startswith(b"SPAMD/1.1 77 ")


@pytest.mark.long
def test_a_page_in_a_browser_cannot_post(service, browser):
    model, page = service(WORDS), browser.new_page()
    with serving(model) as door:
        (path := model.folder / "page.html").write_text(
            f'<form method=post enctype=text/plain action="http://{HOST}:{door.port}/v1/{model.name}/predict">'
            """<input name='{"word": "' value='"}'><button>go</button></form>"""
        )
        page.goto(path.as_uri())
        with page.expect_response("**/predict") as response:
            page.click("button")
        assert (response.value.status, list(model.messages("events"))) == (403, [])


@pytest.mark.long
def test_it_follows_an_import_and_a_promotion(service, tmp_path):
    old = service(WORDS)
    new = service(WORDS, input={"topic": old.topic("events")}, labels={"topic": old.topic("labels")})
    old.produce(HISTORY)
    old.cli("run", new.path, "--until-idle")
    old.cli("export", tmp_path / "backup")
    old.cli("reset", "--yes")
    with serving(old) as door:
        assert door.ask({"word": "x"})["prediction"] is None
        old.cli("import", tmp_path / "backup")
        wait_for(lambda: door.ask({"word": "x"})["prediction"] == "a")
        new.cli("promote", old.path)
        assert wait_for(lambda: door.ask({"word": "x"}).get("in_place_of")) == old.name
        assert door.ask({"word": "x"})["model"] == new.name
        old.cli("promote", new.path)
        wait_for(lambda: door.ask({"word": "x"})["model"] == old.name)


@pytest.mark.long
def test_it_answers_with_either_server_down_and_loses_no_label(service, tmp_path):
    with local_servers(tmp_path, free_port(), free_port()) as local:
        model = service(WORDS, on=local.addresses)
        model.produce(HISTORY)
        model.drain()
        model.disconnect()
        with serving(model) as door:
            local.redis.stop()
            wait_for(lambda: "stale_seconds" in door.ask({"word": "x"}))
            assert door.post("predict?id=r", {"word": "x"})[1]["kept"]
            local.kafka.stop()
            for _ in range(3):
                status, answer = door.post("predict", {"word": "x"})
                assert (status, answer["prediction"], answer["kept"], "Kafka" in answer["not_kept"]) == (
                    200,
                    "a",
                    False,
                    True,
                )
            status, answer = door.post("label", {"id": "r", "label": "b"})
            assert (status, "not accepted" in answer["error"]) == (503, True)
            for server in (local.redis, local.kafka):
                server.start()
            wait_for(lambda: door.post("label", {"id": "r", "label": "b"})[0] == 202)
            wait_for(lambda: door.post("predict", {"word": "x"})[1]["kept"])
            model.drain()
            assert model.hash("classes") == {"a": 2, "b": 2}
            wait_for(lambda: "stale_seconds" not in door.ask({"word": "x"}))
        model.disconnect()


@pytest.mark.long
def test_poison_and_idle_connections_stop_no_one(service):
    model = service("spam")
    bombs = [make for kind, make, _ in poison.POISONS.values() if kind in ("spam", "news")]
    with serving(model, with_spamd=True) as door, ThreadPoolExecutor(2) as pool, ExitStack() as stack:
        idle = [
            stack.enter_context(socket.create_connection((HOST, port), 30)) for port in (door.port, door.spamd_port)
        ]
        idle[0].sendall(b"POST / HTTP/1.1\r\nHost: loc")
        sending = [
            pool.submit(lambda make=make: door.post("predict?keep=false", make()[: 32 << 20])[0]) for make in bombs
        ]
        while not all(own.done() for own in sending):
            assert door.ask("hello")["prediction"] is None
        assert {own.result() for own in sending} == {200, 422}
        assert [own.recv(12) for own in idle] == [b"HTTP/1.1 408", b"SPAMD/1.1 76"]
