"""Refusing a request that is too large. Starlette's own refusal does not name the limit."""

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class SizeLimitMiddleware:
    """A stated length is checked before any of the body is read, and a stream as it comes."""

    def __init__(self, app: ASGIApp, megabytes: int) -> None:
        self._app, self._megabytes = app, megabytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            self._check(int(Headers(scope=scope).get("content-length", 0)))
            message = await receive()
            self._check(received := received + len(message.get("body", b"")))
            return message

        await self._app(scope, receive_within_limit if scope["type"] == "http" else receive, send)

    def _check(self, size: int) -> None:
        if size > self._megabytes * 10**6:
            raise HTTPException(
                413, f"A request may have up to {self._megabytes} MB. Send fewer or smaller images."
            )
