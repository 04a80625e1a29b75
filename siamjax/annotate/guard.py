"""Keeps out every request that does not come from the page which this launch printed."""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port, so that a tunnel may use another. A rebound name of another site fails here.
_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Guard:
    """ASGI middleware. The token is the first part of every path, so no cookie is needed."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    def _objection(self, scope: Scope) -> str:
        headers = Headers(scope=scope)
        if not _HOST.fullmatch(host := headers.get("host", "")):
            return "This server answers only as 127.0.0.1 or localhost."
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return "This server answers only its own page."
        if not secrets.compare_digest(scope["path"][1:].split("/")[0].encode(), self._token):
            return "The token is wrong or missing. Open the address that `annotate` printed."
        return ""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        objection = self._objection(scope)
        app = JSONResponse({"error": objection}, 403) if objection else self._app
        await app(scope, receive, with_headers)
