"""The ways in which a call to a platform fails, in words that are safe to log."""

import json
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum

import aiohttp
from websockets.exceptions import InvalidProxyStatus, InvalidStatus

from bridge.model import Json, SendError, well_formed
from bridge.texts.operating import phrase


class Fault(StrEnum):
    UNREACHABLE = "unreachable"  # The request never got to the platform.
    UNCERTAIN = "uncertain"  # It may or may not have taken effect.
    THROTTLED = "throttled"
    TOKEN = "token_expired"
    CREDENTIALS = "bad_credentials"
    PERMISSION = "no_permission"
    ROBOT = "wrong_robot"  # The app has no such robot, or is of the wrong type.
    ADDRESS = "address_not_allowed"
    ALLOWANCE = "allowance_spent"
    REFUSED = "refused"


class ApiError(Exception):
    """Holds codes only: a platform's own messages can quote what was sent."""

    def __init__(
        self, api: str, fault: Fault, code: str, *, status: int = 0, request_id: str = "", scope: str = ""
    ) -> None:
        notes = [f"HTTP {status}" * bool(status), request_id and f"request id {request_id}", scope and f"needs {scope}"]
        noted = ", ".join(filter(None, notes))
        super().__init__(f"{api}: {code} ({noted})" if noted else f"{api}: {code}")
        self.api = api
        self.fault = fault
        self.code = code
        self.status = status
        self.request_id = request_id
        self.scope = scope

    @property
    def transient(self) -> bool:
        return self.fault in (Fault.UNREACHABLE, Fault.UNCERTAIN, Fault.THROTTLED, Fault.TOKEN)

    def as_send_error(self) -> SendError:
        """Bad credentials are not permanent: the reply can be sent once the operator has fixed them."""
        return SendError(str(self), permanent=not self.transient and self.fault is not Fault.CREDENTIALS)


def json_object(value: object) -> Json:
    """Platforms nest JSON in strings at will. Whatever is not an object counts as an empty one."""
    if isinstance(value, str | bytes):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return {}
    return value if isinstance(value, dict) else {}


def text_at(fields: object, *path: str) -> str:
    """The string under those keys, or nothing."""
    for key in path:
        fields = json_object(fields).get(key)
    return well_formed(fields) if isinstance(fields, str) else ""


@contextmanager
def as_send_errors() -> Iterator[None]:
    """Around an adapter's sending, during which a file may be read."""
    try:
        yield
    except ApiError as error:
        raise error.as_send_error() from None
    except OSError as error:
        raise SendError(f"cannot read the file: {error.strerror}", permanent=True) from None


def describe(error: BaseException) -> str:
    """A network failure without the URL that libraries put in their messages."""
    match error:
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered {error.status}"
        case InvalidProxyStatus():
            return f"the proxy answered {error.response.status_code}"
        case InvalidStatus():
            return f"handshake refused with HTTP {error.response.status_code}"
        case aiohttp.ClientProxyConnectionError():
            return "cannot reach the proxy"
        case aiohttp.ClientConnectorCertificateError() | ssl.SSLCertVerificationError():
            return "certificate not trusted"
        case aiohttp.ClientConnectorDNSError():
            return "name not found"
        case TimeoutError():
            return "timed out"
        case aiohttp.ClientConnectorError():
            return f"cannot connect ({type(error.os_error).__name__})"
        case _:
            return type(error).__name__


def network_failure(api: str, error: BaseException) -> ApiError:
    never_sent = aiohttp.ClientConnectorError | aiohttp.ClientHttpProxyError | aiohttp.ConnectionTimeoutError
    return ApiError(api, Fault.UNREACHABLE if isinstance(error, never_sent) else Fault.UNCERTAIN, describe(error))


def network_advice(error: ApiError, platform: str) -> str:
    """What an operator should do if a proxy or a certificate is at fault, or else nothing."""
    if "proxy" in error.code or error.status == 407:
        return phrase("platform.check_proxy", platform=platform)
    if "certificate" in error.code:
        return phrase("platform.trust_ca")
    return ""
