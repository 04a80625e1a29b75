"""HTTP for a session. No request names a file: images are asked for by their frame's number."""

import contextlib
import inspect
import json
import mimetypes
import secrets
import socket
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from siamjax.annotate.editor import StaleError
from siamjax.annotate.guard import Guard
from siamjax.annotate.session import Session
from siamjax.errors import InputError
from siamjax.io.annotations import Edit

MOST_BYTES = 2**20  # Of a request
_EDITS = ("click", "draw", "delete", "accept", "complete", "undo", "redo")
_JOBS = ("train", "follow", "export", "stop")
_WORDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


def _json(content: Any, status: int = 200) -> Response:
    """In ASCII, which also carries file names that are not valid Unicode."""
    return Response(json.dumps(content, separators=(",", ":")), status, None, "application/json")


def _refusal(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code)
    if isinstance(error, OSError):
        return _json({"error": f"Nothing was changed: {error}"}, 507)
    return _json({"error": str(error)}, 409 if isinstance(error, StaleError) else 400)


async def _arguments(request: Request, action: Callable[..., Any]) -> dict[str, Any]:
    """A request's JSON object, checked against the signature of the method that it calls."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_BYTES:
            raise HTTPException(413, f"A request may have up to {MOST_BYTES:,} bytes.")
    signature = inspect.signature(action)
    try:
        fields = json.loads(body or b"{}")
        signature.bind(**fields)
    except (ValueError, TypeError, RecursionError) as error:
        names = ", ".join(signature.parameters) or "none"
        raise InputError(f"Send a JSON object with these fields: {names} ({error}).") from error
    for name, value in fields.items():
        wanted = signature.parameters[name].annotation
        kinds = typing.get_args(wanted) or (wanted,)
        if type(value) not in kinds and not (type(value) is int and float in kinds):
            raise InputError(f"The field {name} must be {_WORDS.get(kinds[0], 'a list')}.")
    return dict(fields)


class _Api:
    def __init__(self, session: Session) -> None:
        self.session, self.editor, self.library = session, session.editor, session.library

    def project(self, _: Request) -> Response:
        return _json(self.library.describe() | {"workdir": str(self.session.workdir)})

    def status(self, _: Request) -> Response:
        return _json(self.session.status())

    def frame(self, request: Request) -> Response:
        marks, revision = self.session.look(request.path_params["index"])
        return _json({"revision": revision, "marks": [mark.fields() for mark in marks]})

    def automatic(self, request: Request) -> Response:
        found = self.session.require_automatic().objects(request.path_params["index"])
        return _json({"marks": [{"id": id, "rings": rings} for id, rings in found.items()]})

    def tile(self, request: Request) -> Response:
        pixels = self.library.tile(**request.path_params)
        shape = {"X-Shape": ",".join(map(str, pixels.shape))}
        return Response(pixels.tobytes(), 200, shape, "application/octet-stream")

    def _edit(self, action: Callable[..., Edit], fields: dict[str, Any]) -> Response:
        """An edit of one frame comes with its change, so the page need not fetch the frame."""
        with self.editor.lock:
            edit, status = action(**fields), self.session.status()
        frames = [self.library.index[change.image, change.frame] for change in edit.changes]
        patch = None
        if len(edit.changes) == 1:
            patch = {"put": [m.fields() for m in edit.changes[0].put], "drop": edit.changes[0].drop}
        return _json({"what": edit.what, "frames": frames, "patch": patch, "status": status})

    async def act(self, request: Request) -> Response:
        if (name := request.path_params["name"]) in _EDITS:
            action = getattr(self.editor, name)
            return await run_in_threadpool(self._edit, action, await _arguments(request, action))
        if name not in _JOBS:
            raise HTTPException(404, f"The actions are {', '.join(_EDITS + _JOBS)}.")
        action = getattr(self.session, name)
        await run_in_threadpool(action, **await _arguments(request, action))
        return _json({"status": await run_in_threadpool(self.session.status)})


def make_app(session: Session, token: str) -> ASGIApp:
    """The page and its API, below `/<token>/`."""
    mimetypes.add_type("text/javascript", ".js")  # Windows may have it as plain text.
    api = _Api(session)
    routes = [
        Route("/api/project", api.project),
        Route("/api/status", api.status),
        Route("/api/frames/{index:int}", api.frame),
        Route("/api/frames/{index:int}/automatic", api.automatic),
        Route("/api/frames/{index:int}/tiles/{zoom:int}/{column:int}/{row:int}", api.tile),
        Route("/api/{name}", api.act, methods=["POST"]),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]
    handlers: Any = dict.fromkeys((InputError, OSError, HTTPException), _refusal)
    app = Starlette(routes=[Mount(f"/{token}", routes=routes)], exception_handlers=handlers)
    return Guard(app, token)


def listen(port: int) -> socket.socket:
    """A socket on loopback. Port 0 takes any that is free."""
    try:
        return socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise InputError(f"--port={port} cannot be used ({error}). Leave it out.") from error


def serve(session: Session, listener: socket.socket, announce: Callable[[str], None]) -> None:
    """Tell `announce` the page's address, and answer until interrupted."""
    token = secrets.token_urlsafe(24)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or replies wait 40 ms.
    options: dict[str, Any] = {"lifespan": "off", "ws": "none", "proxy_headers": False}
    config = uvicorn.Config(make_app(session, token), log_level="warning", **options)
    announce(f"http://127.0.0.1:{listener.getsockname()[1]}/{token}/")
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
