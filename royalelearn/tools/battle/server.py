"""Serving a session to this machine's browser, and to nothing else."""

import json
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any

from websockets import ConnectionClosed, Request, Response
from websockets.sync.server import ServerConnection, serve

from royalelearn.errors import Refusal
from royalelearn.tools.battle import page
from royalelearn.tools.battle.live import Session

__all__ = ["serving"]

_HOST = "127.0.0.1"
_LONGEST_MESSAGE = 1000
_POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'"
_REVIEW_POLICY = "default-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"


@contextmanager
def serving(session: Session, port: int = 0) -> Iterator[str]:
    """Listen on loopback while this block runs, and give the page's address."""

    def answer(connection: ServerConnection, request: Request) -> Response | None:
        # Another site can make a browser call this address, under its own origin or host name.
        hosts = [f"{name}:{connection.local_address[1]}" for name in (_HOST, "localhost")]
        host, origins = request.headers.get_all("Host"), request.headers.get_all("Origin")
        is_ours = len(host) == 1 and host[0] in hosts
        if is_ours and request.path == "/socket" and origins == [f"http://{host[0]}"]:
            return None
        if not is_ours or request.path == "/socket" or origins not in ([], [f"http://{host[0]}"]):
            return connection.respond(
                HTTPStatus.FORBIDDEN, "Only this battle's own page may ask.\n"
            )
        name = request.path.removeprefix("/")
        if name in page.FILES:
            return _file(connection, page.static(name), page.FILES[name], _POLICY)
        if name == "review" and session.review:
            return _file(connection, session.review, "text/html", _REVIEW_POLICY)
        if not name:
            return _file(connection, page.live_page(), "text/html", _POLICY)
        return connection.respond(HTTPStatus.NOT_FOUND, "There is no such page.\n")

    def talk(connection: ServerConnection) -> None:
        def tab(news: dict[str, Any]) -> None:
            with suppress(ConnectionClosed):
                connection.send(json.dumps(news, separators=(",", ":")))

        with session.attached(tab), suppress(ConnectionClosed, ValueError):
            for message in connection:
                session.request(tab, json.loads(message))

    quiet = logging.Logger("battle page", logging.CRITICAL)  # it logs each plain request as failed
    options: Any = {"compression": None, "max_size": _LONGEST_MESSAGE, "logger": quiet}
    options |= {"open_timeout": 2, "close_timeout": 1}  # Ctrl-C waits for idle connections
    try:
        server = serve(talk, _HOST, port, process_request=answer, **options)
    except OSError as error:
        raise Refusal(f"Cannot listen on {_HOST}:{port}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"http://{_HOST}:{server.socket.getsockname()[1]}/"
    finally:
        server.shutdown()


def _file(connection: ServerConnection, text: str, kind: str, policy: str) -> Response:
    response = connection.respond(HTTPStatus.OK, text)
    del response.headers["Content-Type"]
    response.headers["Content-Type"] = f"{kind}; charset=utf-8"
    response.headers["Content-Security-Policy"] = policy
    response.headers["Cache-Control"] = "no-store"
    return response
