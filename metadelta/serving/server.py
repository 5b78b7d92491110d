"""Listening on a port, and running the application there."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import uvicorn
from fastapi import FastAPI

from ..errors import MetaDeltaError

_MAX_CONNECTIONS = 512  # Further ones get the status 503.
_SHUTDOWN_SECONDS = 5  # Requests under way have this long to finish.


@contextmanager
def listening(host: str, port: int) -> Iterator[socket.socket]:
    """Take the port. Clients that connect wait until `run` answers them."""
    with ExitStack() as stack:
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = stack.enter_context(socket.create_server((host, port), family=family))
        except (OSError, UnicodeError) as error:
            raise MetaDeltaError(
                f"Cannot listen on {host}, port {port}: {error}. Give another --port or --host."
            ) from error
        # Connections inherit this. Without it, each response's body waits 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield listener


def address_of(listener: socket.socket) -> str:
    """The URL at which this machine reaches the server."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def run(app: FastAPI, listener: socket.socket) -> None:
    """Serve until Ctrl-C or SIGTERM."""
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        http="h11",  # Unlike httptools, it limits the size of headers.
        ws="none",
        limit_concurrency=_MAX_CONNECTIONS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    uvicorn.Server(config).run([listener])
