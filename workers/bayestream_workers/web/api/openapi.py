"""Describes the door, as OpenAPI and as a page."""

from collections.abc import Mapping
from html import escape
from importlib.metadata import version
from typing import Any

from bayestream.config import Config
from bayestream.formats import format_of
from bayestream_workers.web.api.bodies import header_names

TEXT, NULLABLE = {"type": "string"}, {"type": ["string", "null"]}
SCHEMAS = {
    "Error": {"type": "object", "required": ["error"], "properties": {"error": TEXT}},
    "Label": {
        "type": "object",
        "required": ["id", "label"],
        "properties": {"id": {}, "label": {"description": "null takes the label back."}, "tenant": TEXT},
    },
    "Prediction": {
        "type": "object",
        "required": ["id", "model", "kept"],
        "properties": {
            "id": NULLABLE,
            "model": TEXT,
            "prediction": {"description": "null if the model is unsure or untrained."},
            "posterior": {"type": "object", "additionalProperties": {"type": "number"}},
            "source": {"type": ["object", "null"], "description": "Its partition and offset, if it was kept."},
            "kept": {"type": "boolean", "description": "Whether the events topic has the record."},
            "not_kept": TEXT | {"description": "Why it does not."},
            "stale_seconds": {"type": "number", "description": "The copy's age, if Redis cannot be followed."},
        },
    },
}
ERRORS = {
    "400": "A parameter is wrong.",
    "401": "The token is missing or wrong.",
    "403": "The request came from a web page.",
    "408": "The body came too slowly.",
    "413": "The request is too large.",
    "422": "The service would reject the record or the label.",
    "503": "Try again later.",
}
PLAIN_PATHS = {
    "/healthz": "Whether the process is alive.",
    "/readyz": "Whether each model has a copy to answer from.",
    "/metrics": "Figures for Prometheus.",
    "/openapi.json": "This description.",
}


def specification(configs: Mapping[str, Config]) -> dict[str, Any]:
    paths: dict[str, Any] = {}
    for name, config in configs.items():
        record = _record(config)
        many = {"type": "array", "items": {"oneOf": [_named("Prediction"), _named("Error")]}}
        paths[f"/v1/{name}/predict"] = _post(
            config,
            "Scores one record, or a JSON array or JSON Lines of many, and puts them on the events topic.",
            {"keep": "false leaves the records off the topic."},
            record,
            {"200": _response("The prediction, or a list for many.", {"oneOf": [_named("Prediction"), many]})},
        )
        paths[f"/v1/{name}/label"] = _post(
            config,
            "Labels an earlier record by its id. With ?label=, the body is the record itself.",
            {"label": "The label of the record in the body."},
            record | {"application/json": {"schema": {"anyOf": [_named("Label"), {"type": "object"}]}}},
            {"202": _response("Kafka has the label.", {"type": "object"})},
        )
    for path, summary in PLAIN_PATHS.items():
        paths[path] = {"get": {"summary": summary, "responses": {"200": {"description": summary}}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "bayestream", "version": version("bayestream")},
        "paths": paths,
        "security": [{}, {"token": []}],
        "components": {"schemas": SCHEMAS, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def page(described: Mapping[str, Any]) -> str:
    parts = ['<!doctype html><meta name="viewport" content="width=device-width"><title>bayestream</title>']
    parts.append('<h1>bayestream</h1><p>Programs can read this as <a href="openapi.json">OpenAPI</a>.')
    for path, methods in described["paths"].items():
        for method, operation in methods.items():
            facts = [(f"?{own['name']}=", own["description"]) for own in operation.get("parameters", ())]
            facts += [(status, own["description"]) for status, own in operation["responses"].items() if facts]
            parts.append(f"<h2><code>{method.upper()} {escape(path)}</code></h2><p>{escape(operation['summary'])}<ul>")
            parts += [*(f"<li><code>{escape(name)}</code> {escape(text)}" for name, text in facts), "</ul>"]
    return "\n".join(parts)


def _record(config: Config) -> dict[str, Any]:
    if not format_of(config).is_structured:
        return {"message/rfc822" if format_of(config).is_mail else "text/plain": {"schema": TEXT}}
    one = {"type": "object", "properties": {column: {} for column in config.columns}}
    return {
        "application/json": {"schema": {"oneOf": [one, {"type": "array", "items": one}]}},
        "application/x-ndjson": {"schema": TEXT},
    }


def _post(
    config: Config, summary: str, options: dict[str, str], content: dict[str, Any], responses: dict[str, Any]
) -> dict[str, Any]:
    parameters = {"id": "The record's id.", **options}
    parameters |= dict.fromkeys(header_names(config), "It may also be an HTTP header of this name.")
    operation = {
        "summary": summary,
        "parameters": [
            {"name": name, "in": "query", "description": text, "schema": TEXT} for name, text in parameters.items()
        ],
        "requestBody": {"required": True, "content": content},
        "responses": responses | {status: _response(text, _named("Error")) for status, text in ERRORS.items()},
    }
    return {"post": operation}


def _response(description: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _named(schema: str) -> dict[str, Any]:
    return {"$ref": f"#/components/schemas/{schema}"}
