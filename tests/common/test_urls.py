import pytest

from lfnf.common.urls import redact_url, redact_urls

REDACTIONS = {
    "https://user:secret@host:8443/a.lfnf?sig=secret#secret": "https://host:8443/a.lfnf",
    "https://secret@host/a.lfnf": "https://host/a.lfnf",
    "https://user:se@cret@host/a.lfnf": "https://host/a.lfnf",
    "https://user:se?cr#et@host/a.lfnf?sig=a@secret": "https://host/a.lfnf",
    "s3://key:se/cret@bucket/a.lfnf": "s3://bucket/a.lfnf",
    "s3://key:/secret@bucket/a.lfnf": "s3://bucket/a.lfnf",
    "http://user:secret@[::1]:80/a.lfnf?secret::secret": "http://[::1]:80/a.lfnf",
    "http://user:secret@[broken/a.lfnf?secret": "http://[broken/a.lfnf",
    "https://host?secret": "https://host",
    "https://host:8443/package@1.0/a.lfnf": "https://host:8443/package@1.0/a.lfnf",
    "file://C:/a@2x.lfnf": "file://C:/a@2x.lfnf",
    "zip://a.lfnf::https://user:secret@host/a.zip?secret": "zip://a.lfnf::https://host/a.zip",
    "simplecache::ftp://user:secret@host/a.lfnf": "simplecache::ftp://host/a.lfnf",
}


@pytest.mark.parametrize(("url", "expected"), REDACTIONS.items())
def test_redaction_removes_userinfo_query_and_fragment(url, expected):
    assert redact_url(url) == expected
    message = "cannot read {0}: 404, url='{0}' ({0})"
    assert redact_urls(message.format(url)) == message.format(expected)


@pytest.mark.parametrize("path", ["take?1", "a#b/c@2x.png", r"C:\views\a.lfnf", "C://a#1", ""])
def test_redaction_leaves_paths_unchanged(path):
    assert redact_url(path) == redact_urls(path) == path
