"""The secret in the viewer's address, which denies access to the machine's other users.

It is the first segment of the path, and never a cookie: a browser sends a cookie for 127.0.0.1 to
every port, including those that other users listen on.
"""

import hmac
import os
import re
import secrets
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

SECRET_BYTES = 16  # of randomness, written in hexadecimal
DEFAULT_PORTS = range(20_000, 32_768)  # below the ephemeral ports, and above those browsers block
_SECRET_PATTERN = re.compile(f"[0-9a-f]{{{2 * SECRET_BYTES}}}")


def _read_secret(path: Path) -> str | None:
    """Return None if the file is missing or malformed, or if other users have access to it."""
    try:
        secret, mode = path.read_text("ascii").strip(), path.stat().st_mode
    except OSError, UnicodeError:
        return None
    is_private = os.name == "nt" or not mode & 0o077  # Windows has ACLs, and no such mode bits
    return secret if is_private and _SECRET_PATTERN.fullmatch(secret) else None


def _write_secret(path: Path, secret: str) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete_on_close=False) as file:  # 0600
        file.write(secret)
        file.close()
        os.replace(file.name, path)


def load_secret() -> str:
    """Return the user's stored secret, which is created on first use."""
    path = platformdirs.user_state_path("lfnf", appauthor=False) / "viewer-secret"
    if (secret := _read_secret(path)) is None:
        secret = secrets.token_hex(SECRET_BYTES)
        with suppress(OSError):  # with a read-only home directory, it lasts for this run only
            _write_secret(path, secret)
    return secret


def derive_default_port(secret: str, location: str) -> int:
    """Return the same port whenever this user views `location`, so bookmarks stay valid."""
    digest = hmac.digest(secret.encode(), os.fsencode(location), "sha256")
    return DEFAULT_PORTS[int.from_bytes(digest) % len(DEFAULT_PORTS)]


@contextmanager
def open_in_browser(address: str) -> Iterator[None]:
    """Open a private file that redirects to `address`, as any user can read a command line."""
    with tempfile.NamedTemporaryFile(
        "w", prefix="lfnf-view-", suffix=".html", delete_on_close=False
    ) as file:
        file.write(
            f'<!doctype html><meta http-equiv="refresh" content="0;url={address}">'
            f'<title>lfnf</title><a href="{address}">Open the viewer</a>'
        )
        file.close()
        threading.Thread(
            target=webbrowser.open, args=[Path(file.name).as_uri()], daemon=True
        ).start()
        yield
