"""Errors as HTTP responses."""

import json

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from sayso.errors import (
    Busy,
    JobFailed,
    NotFound,
    Refused,
    SaysoError,
    Unavailable,
    convert_validation_errors,
)
from sayso_serve.store import StoreDown

RETRY_SECONDS = 2

_STATUS = {Refused: 422, NotFound: 404, JobFailed: 409, Busy: 429, Unavailable: 503}


class Problem(BaseModel):
    code: str = Field(description="A stable name for the cause")
    field: str | None = Field(description="What is at fault")
    detail: str


class HttpError(HTTPException):
    """An error with its own status. While it reads a body, FastAPI turns any other exception into a 400."""

    def __init__(self, status: int, error: SaysoError, headers: dict[str, str] | None = None) -> None:
        super().__init__(status, str(error), headers)
        self.error = error


def build_error_response(error: SaysoError | HTTPException) -> Response:
    if isinstance(error, SaysoError):
        status = next((_STATUS[base] for base in type(error).__mro__ if base in _STATUS), 500)
        headers = {"Retry-After": str(RETRY_SECONDS)} if isinstance(error, Busy | StoreDown) else None
        error = HttpError(status, error, headers)
    if isinstance(error, HttpError):
        cause = error.error
    elif error.status_code == 400:
        cause = Refused("it is not JSON in UTF-8", field="body")
    else:
        cause = (NotFound if error.status_code == 404 else Refused)(error.detail)
    # Escaped to ASCII, as the name of an unknown field can hold a lone surrogate.
    body = json.dumps({"code": cause.code, "field": cause.field, "detail": str(cause)})
    return Response(body, error.status_code, error.headers, media_type="application/json")


def install_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(SaysoError)
    @app.exception_handler(HTTPException)
    async def handle_error(_: Request, error: SaysoError | HTTPException) -> Response:
        return build_error_response(error)

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        if first["type"] == "json_invalid":
            cause = Refused(
                f"it is not JSON: {first['ctx']['error']} at character {first['loc'][-1]}", field="body"
            )
        else:
            cause = convert_validation_errors(
                [each | {"loc": each["loc"][1:]} for each in error.errors()], "body"
            )
        return build_error_response(cause)
