"""HTTP GET with credentials, redirects and retries. Runs on the worker threads of a `Transfer`."""

import functools
import itertools
import random
import socket
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote_to_bytes, urljoin, urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth
from requests.utils import get_netrc_auth

from lfnf.container.remote.transfer import current_transfer
from lfnf.errors import AccessError, LfnfError

MAX_ATTEMPTS = 5  # per range, including the first
MAX_REDIRECTS = 30  # per request
INITIAL_BACKOFF_SECONDS = 0.25  # doubles with each attempt
MAX_SOCKET_TIMEOUT_SECONDS = 1e6  # a larger value overflows the system call
READ_BYTES = 1 << 18  # the maximum size of one read of a response body
_PERMANENT_REDIRECTS = (301, 308)
_EXPIRED_STATUSES = (400, 401, 403, 404, 410)
_TRANSIENT_STATUSES = (408, 429, *range(500, 600))
_CONNECTION_ERRORS = (requests.ConnectionError, urllib3.exceptions.ProtocolError)


class TransientError(AccessError):
    """A failure that another attempt may avoid."""

    retry_after = 0.0  # seconds


@functools.cache
def _make_abortable(connection_class: Any) -> Any:
    class AbortableConnection(connection_class):  # type: ignore[misc]
        def getresponse(self) -> Any:
            # Behind an HTTPS proxy, `sock` is urllib3's SSLTransport around the socket.
            connection: Any = getattr(self.sock, "socket", self.sock)
            current_transfer.get().register_socket(connection)
            return super().getresponse()

    return AbortableConnection


class _AbortableAdapter(HTTPAdapter):
    def get_connection_with_tls_context(self, *arguments: Any, **keywords: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **keywords)
        pool.ConnectionCls = _make_abortable(type(pool).ConnectionCls)
        return pool


class _Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """Disable requests' redirects, which buffer the body and apply .netrc to every host."""


@dataclass(frozen=True)
class _Target:
    url: str
    is_trusted: bool  # whether every redirect so far has stayed on the caller's origin


def _get_url_credentials(url: str) -> tuple[bytes, bytes] | None:
    parts = urlsplit(url)
    if not (parts.username or parts.password):
        return None
    return unquote_to_bytes(parts.username or ""), unquote_to_bytes(parts.password or "")


def _get_root_cause(error: BaseException) -> BaseException:
    while (cause := error.__cause__ or error.__context__) is not None:
        error = cause
    return error


def _translate_error(error: Exception) -> AccessError:
    """The messages of requests and urllib3 quote the URL and the headers, so none is reused."""
    cause = _get_root_cause(error)
    if isinstance(cause, TimeoutError):
        return current_transfer.get().create_timeout_error()
    reason = getattr(cause, "strerror", None) or type(cause).__name__
    if isinstance(error, requests.exceptions.InvalidHeader):
        return AccessError("an HTTP header has an invalid name or value")
    if isinstance(error, ValueError):
        return AccessError(f"the URL or a header is invalid ({reason})")
    if isinstance(error, OSError) and not isinstance(error, requests.RequestException):
        return AccessError(str(error))  # from a local file: the CA bundle, or the download
    is_transient = isinstance(cause, ssl.SSLEOFError) or (
        isinstance(error, _CONNECTION_ERRORS)
        and not isinstance(cause, socket.gaierror)
        and not isinstance(error, requests.exceptions.SSLError)
    )
    return (TransientError if is_transient else AccessError)(f"the connection failed ({reason})")


def create_status_error(response: requests.Response) -> AccessError:
    """Return the error for the status of `response`: a TransientError if a retry may succeed."""
    message = f"HTTP status {response.status_code}"
    if response.status_code not in _TRANSIENT_STATUSES:
        return AccessError(message)
    error = TransientError(message)
    with suppress(urllib3.exceptions.InvalidHeader):
        error.retry_after = urllib3.Retry().get_retry_after(response.raw) or 0
    return error


def iterate_body(response: requests.Response) -> Iterator[bytes]:
    """Yield the decoded body as it arrives."""
    while chunk := response.raw.read1(READ_BYTES, decode_content=True):
        current_transfer.get().record_progress(len(chunk))
        yield chunk


class HttpClient:
    """Requests for one URL. Proxies and CA certificates come from the environment."""

    def __init__(self, url: str, headers: Mapping[str, str], timeout: float) -> None:
        self._url, self._headers, self._timeout = url, headers, timeout
        self._original_target = self._target = _Target(url, is_trusted=True)
        self._session = _Session()
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, _AbortableAdapter())

    def _send(self, target: _Target, headers: Mapping[str, str]) -> requests.Response:
        def authenticate(request: requests.PreparedRequest) -> requests.PreparedRequest:
            credentials: Any = _get_url_credentials(target.url)
            if target.is_trusted and not credentials:
                credentials = _get_url_credentials(self._url) or get_netrc_auth(self._url)
            if credentials and "Authorization" not in request.headers:
                return HTTPBasicAuth(*credentials)(request)
            return request

        # Any of the caller's headers may be a secret.
        caller_headers = self._headers if target.is_trusted else {}
        return self._session.get(
            target.url,
            headers={**caller_headers, **headers, "Accept-Encoding": "identity"},
            auth=authenticate,
            timeout=min(self._timeout, MAX_SOCKET_TIMEOUT_SECONDS),
            stream=True,
        )

    def get_response(self, headers: Mapping[str, str]) -> requests.Response:
        """Follow redirects, and return the final response with its body unread."""
        response = self._follow_redirects(target := self._target, headers)
        if response.status_code in _EXPIRED_STATUSES and target is not self._original_target:
            response.close()  # a permanent redirect may lead to a signed URL, which expires
            self._target = self._original_target
            return self._follow_redirects(self._original_target, headers)
        return response

    def _follow_redirects(self, target: _Target, headers: Mapping[str, str]) -> requests.Response:
        is_permanent = True
        for _ in range(MAX_REDIRECTS + 1):
            response = self._send(target, headers)
            if not response.is_redirect:
                return response
            response.close()
            location = response.headers["Location"].encode("latin-1").decode()
            url = urljoin(target.url, location)
            leaves_origin = self._session.should_strip_auth(target.url, url)  # type: ignore[no-untyped-call]
            target = _Target(url, target.is_trusted and not leaves_origin)
            is_permanent &= response.status_code in _PERMANENT_REDIRECTS
            if is_permanent:
                self._target = target
        raise AccessError(f"more than {MAX_REDIRECTS} redirects")

    def run_with_retries[Result](self, attempt: Callable[[], Result]) -> Result:
        """Call `attempt` until it raises no transient error. Every failure is an LfnfError."""
        for attempt_count in itertools.count(1):
            try:
                return attempt()
            except TransientError as error:
                failure: AccessError = error
            except LfnfError:
                raise
            except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
                failure = _translate_error(error)  # raised below, so that `error` is not chained
            if not isinstance(failure, TransientError):
                break
            if attempt_count == MAX_ATTEMPTS:
                raise AccessError(f"{failure}, in the last of {MAX_ATTEMPTS} attempts")
            if failure.retry_after > self._timeout:
                raise AccessError(
                    f"{failure}, and its Retry-After of {failure.retry_after:.0f} s "
                    f"exceeds the timeout of {self._timeout:g} s"
                )
            backoff = INITIAL_BACKOFF_SECONDS * 2 ** (attempt_count - 1)
            jitter = random.SystemRandom().uniform(1, 1.25)  # leaves the host's seed alone
            current_transfer.get().wait_before_retry(max(backoff * jitter, failure.retry_after))
        raise failure

    def close(self) -> None:
        self._session.close()
