"""Benchmarks. Run them from the repository's root, as `python -m tools.NAME`."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # for a tool that imports it before lfnf
