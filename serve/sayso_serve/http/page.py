"""The home page. Its files hold no data and need no key: the page calls /v1 as any client does."""

from fastapi import FastAPI, Response
from starlette.exceptions import HTTPException

from sayso.views import html

_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def install_page(app: FastAPI) -> None:
    files = {
        path.relative_to(html.STATIC).as_posix(): (path.read_bytes(), _TYPES[path.suffix])
        for path in html.STATIC.rglob("*")
        if path.suffix in _TYPES
    }

    @app.get("/static/saved.txt", include_in_schema=False)
    def get_saved_template() -> Response:
        """The page that `Result.save` writes, for the browser to put a result into."""
        return Response(html.build_template(), media_type="text/plain", headers=_HEADERS)

    @app.get("/static/{name:path}", include_in_schema=False)
    async def get_static_file(name: str) -> Response:
        if name not in files:
            raise HTTPException(404)
        content, media_type = files[name]
        return Response(content, media_type=media_type, headers=_HEADERS)

    @app.get("/", include_in_schema=False)
    @app.get("/jobs/{job}", include_in_schema=False)
    async def get_home_page() -> Response:
        return await get_static_file("home/index.html")
