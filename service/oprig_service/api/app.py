"""Puts the routes together."""

from typing import Any

from fastapi import FastAPI

from oprig import __version__
from oprig_service.api import blobs, calls, dashboard, jobs, reports, runs, status, views, work
from oprig_service.api.access import OPEN
from oprig_service.api.context import Context
from oprig_service.api.openapi import request_schemas
from oprig_service.api.refusals import Refusal, add_refusals


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["components"]["schemas"] |= request_schemas()
        return document


def create_app(context: Context) -> FastAPI:
    app = _App(
        title="oprig",
        summary="Does this op or model give the right numbers on this Arm target?",
        version=__version__,
        # Its pages load scripts from a CDN, and its own route would skip the guard.
        openapi_url=None,
        responses={"4XX": {"model": Refusal, "description": "Refused, with the reason"}},
    )
    app.state.context = context
    add_refusals(app)
    for module in (work, calls, jobs, runs, reports, blobs, status, views, dashboard):
        app.include_router(module.router)
    app.add_api_route("/openapi.json", app.openapi, dependencies=[OPEN], include_in_schema=False)
    return app
