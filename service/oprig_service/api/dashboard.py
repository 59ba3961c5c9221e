"""Serves the dashboard's own files. They hold no data, so they need no token."""

from pathlib import Path

from fastapi import APIRouter, Response

from oprig.errors import NotFound
from oprig.spelling import quote
from oprig_service.api.access import OPEN

FOLDER = Path(__file__).parent.parent / "dashboard"
# The system's own table may call a script plain text, which no browser will run as a module.
TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
FILES = {
    path.relative_to(FOLDER).as_posix(): path.read_bytes()
    for path in FOLDER.rglob("*")
    if path.suffix in TYPES
}
POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{what} 'none'" for what in ("base-uri", "form-action", "frame-ancestors")),
    # With no policy allowed, the browser refuses every way of turning a string into markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
HEADERS = {
    "Content-Security-Policy": "; ".join(POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}

router = APIRouter(dependencies=[OPEN], include_in_schema=False)


@router.api_route("/", methods=["GET", "HEAD"])
async def get_page() -> Response:
    return await get_file("index.html")


@router.get("/dashboard/{name:path}")
async def get_file(name: str) -> Response:
    if name not in FILES:
        raise NotFound(f"the dashboard has no file {quote(name)}")
    return Response(FILES[name], media_type=TYPES[Path(name).suffix], headers=HEADERS)
