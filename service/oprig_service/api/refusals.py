"""Every refusal has one shape, whatever raised it."""

from collections.abc import Mapping, Sequence

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from oprig.errors import STATUS_CODES, InvalidRequest, OprigError, Problem
from oprig.job.fields import Answer, problems_of

HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class Mistake(Answer):
    location: list[str | int]
    """This is the path to the field, such as `["inputs", 0, "shape"]`."""
    message: str


class Refusal(Answer):
    detail: str
    problems: list[Mistake]


def refusal(
    status: int,
    detail: str,
    problems: Sequence[Problem] = (),
    headers: Mapping[str, str] | None = None,
) -> JSONResponse:
    mistakes = [Mistake(location=list(p.location), message=p.message) for p in problems]
    return JSONResponse(Refusal(detail=detail, problems=mistakes).model_dump(), status, headers)


def add_refusals(app: FastAPI) -> None:
    @app.exception_handler(OprigError)
    async def ours(_: Request, error: OprigError) -> JSONResponse:
        problems = error.problems if isinstance(error, InvalidRequest) else []
        status = STATUS_CODES.get(type(error), 500)
        return refusal(status, str(error), problems, HEADERS.get(status))

    @app.exception_handler(RequestValidationError)
    async def parameters(request: Request, error: RequestValidationError) -> JSONResponse:
        return await ours(request, InvalidRequest(problems_of(list(error.errors()))))

    @app.exception_handler(HTTPException)
    async def routing(_: Request, error: HTTPException) -> JSONResponse:
        detail = f"{error.detail}; /openapi.json lists the routes"
        return refusal(error.status_code, detail, headers=error.headers)

    @app.exception_handler(ClientDisconnect)
    async def hung_up(_: Request, error: ClientDisconnect) -> JSONResponse:
        return refusal(400, "the body ended early")
