"""Runs a hub: in the foreground for `samebits serve`, or beside the caller."""

import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import uvicorn

from ..errors import SamebitsError
from . import UPLOAD_LIMIT_MIB
from .routes import Routes
from .store import Store

# Longer than any client keeps an idle connection. Were both 5 s, as they are by default, the hub
# could close one just as a request sets out on it.
_IDLE_SECONDS = 120


class Hub:
    """It listens from the moment it is made, so a client may connect before `run`."""

    def __init__(
        self,
        folder: Path,
        token: str | None,
        host: str = "127.0.0.1",
        port: int = 0,
        upload_limit: int = UPLOAD_LIMIT_MIB * 2**20,
    ) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family, backlog=2048)
        except OSError as error:
            raise SamebitsError(f"cannot listen on {host} port {port}: {error}") from None
        # Headers and body are sent apart, and would otherwise wait 40 ms for the client's ACK.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"
        self._store = Store(folder, writable=bool(token))
        application = Routes(self._store, token, upload_limit).application()
        config = uvicorn.Config(application, log_level="warning", timeout_keep_alive=_IDLE_SECONDS)
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        with closing(self._store), self._socket:
            self._server.run([self._socket])

    @contextmanager
    def in_background(self) -> Iterator[str]:
        thread = threading.Thread(target=self.run, daemon=True)
        thread.start()
        try:
            yield self.url
        finally:
            self._server.should_exit = True
            thread.join()
