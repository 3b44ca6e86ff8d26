"""Why a download failed, whichever client made it: urllib, or Hugging Face's."""

import errno
import socket
import ssl
from collections.abc import Iterator
from http.client import IncompleteRead
from urllib.error import HTTPError, URLError

_MOST_QUOTED = 300  # characters of an error that is not known by its kind
_OFFLINE = "the server cannot be reached, so this computer may be offline"
_CUT = "the connection was cut, or the file arrived damaged"
# Hugging Face's client and its HTTP library are known by name: which library that is depends on the version.
_BY_NAME = {
    "OfflineModeIsEnabled": "downloads are turned off by HF_HUB_OFFLINE",
    "GatedRepoError": "the server refused the request until you accept the model's terms and log in",
    "RepositoryNotFoundError": "the server has no such model, or keeps it private",
    **dict.fromkeys(("RemoteProtocolError", "ReadError", "ChunkedEncodingError"), _CUT),
}
_BY_KIND = {
    ConnectionRefusedError: "the server refused the connection",
    ConnectionResetError | ConnectionAbortedError | IncompleteRead: _CUT,
    ssl.SSLCertVerificationError: "the server's certificate is not trusted",
    TimeoutError: "the server did not answer in time",
    socket.gaierror: _OFFLINE,
}


def download_cause(error: BaseException) -> str:
    """A clause to follow "could not be downloaded, because" or a colon. The innermost known error counts."""
    errors = list(_chain(error))[::-1]
    causes = (cause for read in (_by_name, _by_kind) for inner in errors if (cause := read(inner)))
    said = " ".join(str(error).split()).rstrip(".")[:_MOST_QUOTED]
    return next(causes, f"the download failed with {said or type(error).__name__!r}")


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        reason = error.reason if isinstance(error, URLError) else None
        error = reason if isinstance(reason, BaseException) else error.__cause__ or error.__context__


def _by_name(error: BaseException) -> str | None:
    return _BY_NAME.get(type(error).__name__)


def _by_kind(error: BaseException) -> str | None:
    response = getattr(error, "response", None)
    if status := error.code if isinstance(error, HTTPError) else getattr(response, "status_code", None):
        return _by_status(status)
    if isinstance(error, OSError) and error.errno in (errno.ENETUNREACH, errno.EHOSTUNREACH, errno.ENETDOWN):
        return _OFFLINE
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EACCES, errno.EROFS, errno.ENOTDIR):
        return f"{error.filename or 'the file'} cannot be written ({str(error.strerror).lower()})"
    return next((cause for kind, cause in _BY_KIND.items() if isinstance(error, kind)), None)


def _by_status(status: int) -> str:
    if status in (404, 410):
        return f"the server has no such file (HTTP {status})"
    if status == 429 or status >= 500:
        return f"the server is busy or down (HTTP {status})"
    return f"the server refused the request (HTTP {status})"
