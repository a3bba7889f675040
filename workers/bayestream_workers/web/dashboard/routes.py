"""The dashboard's routes."""

import time
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from bayestream import limits
from bayestream.config.servers import Servers
from bayestream.errors import BayestreamError, RecordError, UnavailableError
from bayestream.service.monitor import Monitor
from bayestream.store.model_store import ModelStore
from bayestream_workers.web.dashboard.watch import Watch
from bayestream_workers.web.prometheus import ModelCollector
from bayestream_workers.web.server import json_response, json_route

CONFUSED_CLASSES = 40
LIST_SECONDS = 2.0


class Dashboard:
    def __init__(self, servers: Servers) -> None:
        self.servers = servers
        self.monitor = Monitor(servers)
        self._watches: dict[str, Watch] = {}
        self._names: tuple[float, list[str]] = 0.0, []
        self._watch_lock, self._scrape_lock = Lock(), Lock()

    def models(self, _: Request | None = None) -> list[str]:
        """Finding them takes a scan of all keys."""
        if time.monotonic() > self._names[0]:
            self._names = time.monotonic() + LIST_SECONDS, self.monitor.models()
        return self._names[1]

    def model(self, request: Request) -> dict[str, Any]:
        watch = self._watch(request)
        state = self.monitor.state(watch.config.name, with_lag=False)
        charts = self.monitor.charts(watch.config.name, [*state["classes"]][:CONFUSED_CLASSES])
        background = {"lag": watch.lag, "telling": watch.informative_tokens, "problems": list(watch.problems.values())}
        stream = watch.stream(request.query_params.get("sequence"))
        return state | charts | background | stream | {"input_format": watch.config.input.format}

    def token(self, request: Request) -> list[dict[str, Any]]:
        return self.monitor.look_up(request.path_params["name"], request.query_params.get("text", "").strip())

    async def explain(self, request: Request) -> Response:
        pasted = bytearray()
        async for chunk in request.stream():
            pasted += chunk
            if len(pasted) > limits.RECORD_BYTES:
                raise RecordError(f"too large: the limit is {limits.RECORD_BYTES} bytes")
        return json_response(await run_in_threadpool(lambda: self._watch(request).explain(bytes(pasted))))

    def metrics(self, _: Request) -> Response:
        with self._scrape_lock:
            return Response(generate_latest(ModelCollector(self._states)), media_type=CONTENT_TYPE_LATEST)

    def _states(self) -> list[dict[str, Any]]:
        states: list[dict[str, Any]] = []
        for name in self.monitor.models():
            try:
                states.append(self.monitor.state(name))
            except UnavailableError:
                raise
            except BayestreamError:
                # One model in a newer format must not hide the others.
                continue
        return states

    def _watch(self, request: Request) -> Watch:
        name = request.path_params["name"]
        config = ModelStore(self.monitor.connection, name).existing_head().meta.stored_config()
        with self._watch_lock:
            watch = self._watches.get(name)
            if watch is None or not watch.is_wanted or watch.config != config:
                if watch:
                    watch.is_stopped = True
                watch = self._watches[name] = Watch(self.servers, config)
            watch.touched = time.monotonic()
        return watch


def dashboard_routes(servers: Servers) -> list[BaseRoute]:
    dashboard, plotly = Dashboard(servers), find_spec("plotly")
    assert plotly and plotly.origin
    charts = Path(plotly.origin).with_name("package_data") / "plotly.min.js"
    return [
        Route("/api/models", json_route(dashboard.models)),
        Route("/api/models/{name}", json_route(dashboard.model)),
        Route("/api/models/{name}/token", json_route(dashboard.token)),
        Route("/api/models/{name}/explain", dashboard.explain, methods=["POST"]),
        Route("/metrics", dashboard.metrics),
        Route("/plotly.min.js", lambda _: FileResponse(charts)),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]
