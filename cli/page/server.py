"""The HTTP side of `view`: who may ask, and what.

    GET  /TOKEN/               the page
    GET  /TOKEN/standing/N     the position, once it is newer than version N
    GET  /TOKEN/survey         the verdicts and figures
    GET  /TOKEN/node/N         a node's details
    GET  /TOKEN/why/N          the chain of `why` for its result
    POST /TOKEN/do/ACTION[/N]  a move or `pause`; `break` or `goto` a node; `delete` a breakpoint

No request has a body, and none carries text into a command. With `If-Match`, a request is only
for the model of that number: a `load` may have come between.
"""

import re
import secrets
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import TCPServer
from tempfile import TemporaryDirectory
from typing import Any

from ...debugger.page.document import as_json
from ...engine.errors import GraphdbgError
from ..shell.shell import guarded
from .follower import Follower

_LOOPBACK = "127.0.0.1"
_ROUTE = re.compile(r"([a-z/-]*?)(?:/([0-9]{1,9}))?")
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class PageServer(ThreadingHTTPServer):
    """Serves from a thread of its own, until it is closed or the process ends."""

    def __init__(self, follower: Follower, port: int) -> None:
        self.follower, self.token = follower, secrets.token_urlsafe(24)
        try:
            super().__init__((_LOOPBACK, port), _Handler)
        except (OSError, OverflowError) as error:
            raise GraphdbgError(f"cannot listen on port {port}: {error.args[-1]}") from None
        self._folder = TemporaryDirectory(prefix="graphdbg-")  # Only its owner can enter it.
        self.port = self.server_address[1]
        self.url = f"http://{_LOOPBACK}:{self.port}/{self.token}/"
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer's own would ask a name server about the address.

    def doorway(self) -> str:
        """The address of a private file that leads to the page.

        A browser is started with this one, since any user of the machine can read a command line.
        """
        file = Path(self._folder.name, "graphdbg.html")
        file.write_text(f'<meta http-equiv="refresh" content="0; url={self.url}">', "utf-8")
        return file.as_uri()

    def close(self) -> None:
        self._folder.cleanup()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: PageServer  # pyright: ignore[reportIncompatibleVariableOverride]
    timeout = 60

    def handle(self) -> None:
        with suppress(ConnectionError):  # The tab was closed.
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """The terminal belongs to the prompt."""

    def do_GET(self) -> None:
        token, _, route = self.path.removeprefix("/").partition("/")
        if refusal := self._refusal(token):
            return self._send(HTTPStatus.FORBIDDEN, {"error": refusal})
        answer, error = guarded(lambda: self._answer(route))
        if error:
            answer = {"error": str(error)}
        if answer is None:
            return self._send(HTTPStatus.NOT_FOUND, {"error": "the page takes no such request"})
        return self._send(HTTPStatus.OK, answer)

    do_POST = do_GET

    def _refusal(self, token: str) -> str | None:
        """The Host keeps out a rebound name, and the Origin another site's script."""
        host, port = self.headers.get("Host"), self.server.port
        if host not in (f"{_LOOPBACK}:{port}", f"localhost:{port}"):
            return "the Host is not this server's"
        own = f"http://{host}"
        if self.headers.get("Origin", own if self.command == "GET" else None) != own:
            return "the Origin is not this page's"
        if not secrets.compare_digest(token.encode(), self.server.token.encode()):
            return "the token is wrong; `view` prints the address"
        return None

    def _answer(self, route: str) -> Any:
        follower, found = self.server.follower, _ROUTE.fullmatch(route)
        if not found:
            return None
        model = self.headers.get("If-Match")
        match self.command, found[1].split("/"), found[2] and int(found[2]):
            case "GET", [""], None:
                return follower.document()
            case "GET", ["standing"], int(version):
                return follower.standing_after(version)
            case "GET", ["survey"], None:
                return follower.survey(model)
            case "GET", ["node"], int(index):
                return follower.node(index, model)
            case "GET", ["why"], int(index):
                return follower.why(index, model)
            case "POST", ["do", action], None | int() as index:
                return follower.do(action, index, model)
        return None

    def _send(self, status: HTTPStatus, answer: Any) -> None:
        is_page = isinstance(answer, str)
        body = (answer if is_page else as_json(answer)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/html" if is_page else "application/json")
        self.send_header("Content-Length", str(len(body)))
        for name, value in _HEADERS.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
