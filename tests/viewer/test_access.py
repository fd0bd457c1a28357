import os
import queue
import socket
import webbrowser
from pathlib import Path
from urllib.parse import urljoin, urlsplit
from urllib.request import url2pathname

import pytest
import requests

from lfnf.cli import view as command
from lfnf.viewer import access, server
from tests.server import serve_bytes


@pytest.fixture(scope="module")
def address(start_viewer, tiny_file):
    with serve_bytes(tiny_file.data) as remote:
        remote.states_size = False
        yield start_viewer(remote.url.replace("//", "//user:hunter2@") + "?signature=hunter2")


@pytest.fixture
def secret_path(state_directory):
    access.load_secret()
    return state_directory / "lfnf" / "viewer-secret"


def test_everything_served_requires_the_secret(address):
    secret = urlsplit(address).path.strip("/")
    for name in ("", "main.js", "api/info", "api/colour?row=0&col=0"):
        response = requests.get(address + name)
        assert response.ok
        assert "Set-Cookie" not in response.headers
        assert b"hunter2" not in response.content
        for prefix in ("/", f"/{'0' * 32}/", f"/{secret[:-1]}/", f"/{secret}0/", "/é/"):
            response = requests.get(urljoin(address, prefix) + name)
            assert response.status_code == 403
            assert secret not in response.text


def test_the_address_is_stable_unless_its_port_is_in_use(tiny_file, tmp_path, monkeypatch, capsys):
    (path := tmp_path / "scene.lfnf").write_bytes(tiny_file.data)
    monkeypatch.setattr(server, "run_server", lambda *arguments: None)

    def get_address():
        assert command.main([str(path), "--no-browser"]) == 0
        return urlsplit(capsys.readouterr().out.strip())

    address = get_address()
    assert get_address() == address
    with socket.create_server((server.HOST, address.port)):
        other_address = get_address()
    assert other_address.port != address.port
    assert other_address.path == address.path


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
def test_an_exposed_or_malformed_secret_is_replaced(secret_path):
    for invalidate_secret in (lambda: secret_path.chmod(0o644), lambda: secret_path.write_text("")):
        old_secret = access.load_secret()
        invalidate_secret()
        assert old_secret != access.load_secret() == secret_path.read_text()
        assert secret_path.stat().st_mode & 0o777 == 0o600
    assert list(secret_path.parent.iterdir()) == [secret_path]


def test_the_browser_is_launched_without_the_secret(address, browser, monkeypatch):
    launched_urls = queue.Queue()
    monkeypatch.setattr(webbrowser, "open", launched_urls.put)
    with access.open_in_browser(address), browser.new_page() as page:
        url = launched_urls.get(timeout=10)
        path = Path(url2pathname(url, require_scheme=True))
        assert urlsplit(address).path.strip("/") not in url
        assert os.name == "nt" or path.stat().st_mode & 0o777 == 0o600
        page.goto(url)
        page.wait_for_selector("#frame[data-final=true]")
    assert not path.exists()
