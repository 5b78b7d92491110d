"""Who may use the server: the checks on a request's host name, origin and token."""

import ipaddress
import re
import secrets
from collections.abc import Collection
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..errors import MetaDeltaError

MIN_TOKEN_LENGTH = 16

_HOST_HEADER = re.compile(r"(?:\[([\da-f:.]+)\]|([\w.-]+))(?::\d+)?")
_RESPONSE_HEADERS = Headers(
    {
        "Cache-Control": "no-store",
        "Content-Security-Policy": "default-src 'self'; img-src blob: data:; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'",
        "Cross-Origin-Resource-Policy": "same-origin",
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }
).raw


@dataclass(frozen=True)
class Access:
    """With no token, the server answers only to this machine's names for itself."""

    token: str | None = None
    host_names: frozenset[str] = frozenset()

    @classmethod
    def of(cls, host: str, other_names: Collection[str], token: str | None) -> "Access":
        """A server that other machines can reach gets a random token, unless it is given one."""
        if token is not None and not re.fullmatch(rf"[!-~]{{{MIN_TOKEN_LENGTH},}}", token):
            raise MetaDeltaError(
                f"The token needs {MIN_TOKEN_LENGTH} or more ASCII characters, with no spaces."
            )
        for name in other_names:
            if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
                raise MetaDeltaError(f"{name!r} is not a host name. Give no scheme, port or '*'.")
        if other_names or not _is_loopback(host):
            token = token or secrets.token_urlsafe(24)
        return cls(token, frozenset(name.lower() for name in (host, *other_names)))

    def knows_host(self, header: str) -> bool:
        """Another site can point a name of its own at this machine, but not an IP address."""
        if not (match := _HOST_HEADER.fullmatch(header.lower())):
            return False
        name = match[1] or match[2]
        return _is_loopback(name) or name in self.host_names or bool(self.token and _address(name))

    def accepts(self, authorization: str) -> bool:
        scheme, _, given = authorization.partition(" ")
        return self.token is None or (
            scheme.lower() == "bearer"
            and secrets.compare_digest(given.encode(), self.token.encode())
        )


class AccessMiddleware:
    """Refuses a request before its body is read. The `public` paths need no token."""

    def __init__(self, app: ASGIApp, access: Access, public: Collection[str]) -> None:
        self._app, self._access, self._public = app, access, public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_RESPONSE_HEADERS]
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        headers, is_public = Headers(scope=scope), scope["path"] in self._public
        if not self._access.knows_host(headers.get("host", "")):
            detail = "The server does not answer to this host name. Name it with --allow-host."
            return JSONResponse({"detail": detail}, 403)
        follows_link = is_public and headers.get("sec-fetch-dest") == "document"
        if _is_from_another_site(headers) and not follows_link:
            return JSONResponse({"detail": "Other sites' pages may not use this server."}, 403)
        if not is_public and not self._access.accepts(headers.get("authorization", "")):
            detail = "Send the server's token, in the header 'Authorization: Bearer TOKEN'."
            return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        return None


def _is_from_another_site(headers: Headers) -> bool:
    """Browsers set these headers, and a page cannot. Another port counts as another site."""
    own = (f"{scheme}://{headers['host'].lower()}" for scheme in ("http", "https"))
    if "origin" in headers and headers["origin"].lower() not in own:
        return True
    return headers.get("sec-fetch-site", "none") not in ("none", "same-origin")


def _is_loopback(host: str) -> bool:
    return address.is_loopback if (address := _address(host)) else host.lower() == "localhost"


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
