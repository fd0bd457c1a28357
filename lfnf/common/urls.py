"""URL detection, and redaction of the credentials that a URL may contain."""

import re

_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]+"
_URL = re.compile(rf"(?:{_SCHEME}::)*{_SCHEME}://")  # also fsspec's chains: simplecache::s3://...
_URL_IN_TEXT = re.compile(r"(?<=[A-Za-z0-9+.-]{2})://\S*[^\s'\"<>()\[\],.:;]")
# urllib.parse is not used: it rejects malformed URLs, which error messages must also name.
_USERINFO = re.compile(
    r"""
    (?<=://)
    (?:
        # A password with an unescaped / ? or #: the colon starts no port, chain or drive path.
        (?![A-Za-z]:[/\\]) [^/?\#:\[]* : (?! : | \d+(?:[/?\#]|::|$) ) [^@]* @
    )?
    (?: [^/?\#]* @ )?
    """,
    re.VERBOSE,
)
_QUERY_AND_FRAGMENT = re.compile(r"[?#].*", re.DOTALL)


def is_url(source: object) -> bool:
    """Return whether `source` is a string that starts with a scheme or an fsspec chain."""
    return isinstance(source, str) and bool(_URL.match(source))


def _remove_secrets(url: str) -> str:
    return _QUERY_AND_FRAGMENT.sub("", _USERINFO.sub("", url))


def redact_url(source: str) -> str:
    """Return a URL without its userinfo, query and fragment, and any other `source` unchanged."""
    return _remove_secrets(source) if _URL.match(source.lstrip()) else source


def redact_urls(text: str) -> str:
    """Redact every URL in `text`. A URL ends at whitespace, less any closing punctuation."""
    return _URL_IN_TEXT.sub(lambda match: _remove_secrets(match[0]), text)
