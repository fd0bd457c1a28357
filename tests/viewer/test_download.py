import threading
from contextlib import closing

import numpy as np

import lfnf
from lfnf.container.byte_sources import open_byte_source
from lfnf.viewer import download
from tests.server import RangeRequestHandler, serve_bytes


def test_a_ranged_download_is_ready_early_and_resumes_after_a_failure(tiled_file, monkeypatch):
    data, resume_event, complete_event = tiled_file.data, threading.Event(), threading.Event()
    reply_with_range, feed = RangeRequestHandler.reply_with_range, lfnf.IncrementalDecoder.feed
    failures = [403]

    def reply_after_resume(handler, start, stop):
        if start > len(data) // 4 and resume_event.wait(60) and failures:
            return handler.reply(failures.pop())
        return reply_with_range(handler, start, stop)

    def feed_and_signal(decoder, chunk):
        is_ready = feed(decoder, chunk)
        if decoder.complete:
            complete_event.set()
        return is_ready

    monkeypatch.setattr(RangeRequestHandler, "reply_with_range", reply_after_resume)
    monkeypatch.setattr(lfnf.IncrementalDecoder, "feed", feed_and_signal)
    monkeypatch.setattr(download, "MIN_RETRY_SECONDS", 0.01)
    with (
        serve_bytes(data) as remote,
        closing(download.BackgroundDownload(open_byte_source(remote.url))) as transfer,
    ):
        field = transfer.wait_until_ready()
        assert not field.complete
        resume_event.set()
        assert complete_event.wait(60)
    assert not failures
    np.testing.assert_array_equal(field[1, 2, :40], lfnf.open(data)[1, 2, :40])
