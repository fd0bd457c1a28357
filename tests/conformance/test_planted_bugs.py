"""Plausible bugs that no mutation operator produces, each with a case that detects it."""

from pathlib import Path
from types import ModuleType

import pytest

from spec import plain
from tools.mutation.trials import passes_cases

RUN_SUM = "np.cumsum(np.array(run_lengths, np.int64) + 1) - 1"
# By the name of a case: text of the reference decoder, and its replacement.
BUGS = {
    "invalid-62-sum-wraps": (RUN_SUM, f"({RUN_SUM}) % 2**32"),
    "invalid-66-sum-wraps": (RUN_SUM, f"({RUN_SUM}) % 2**32"),
    "largest-grids": (RUN_SUM, f"({RUN_SUM}) % 2**16"),
    "long-words-in-planes": ("for n in range(1, 32)", "for n in range(1, 26)"),
    "invalid-23-sum-wraps": ("in lengths) <= 2**31", "in lengths) % 2**32 <= 2**31"),
    "invalid-54-end-wraps": ("op.first + op.count <=", "(op.first + op.count) % 2**32 <="),
    "invalid-03-sizes-wrap": ("in entries)\n", "in entries) % 2**32\n"),
    "invalid-64-product-wraps": ("abs(indices) <=", "abs(indices.astype(np.int32)) <="),
    "invalid-65-high-byte": ("block.read_bytes(2), ", "block.read_bytes(2)[1:], "),
    "largest-rank": ("1024 // 2**g", "1024 >> g % 32"),
    "tall-tile": ("new[y, x, plane] = value", "new[y % 512, x, plane] = value"),
    "beyond-in-use": ("< len(plane_counts):", "< len(plane_counts) and plane < in_use:"),
    "prefix-gaps:7-chunks": (
        "pass_index > 0)\n            break",
        "pass_index > 0)\n            continue",
    ),
    "blend-range": ("* values[op.coverage]", "* values[op.coverage].clip(0, 1)"),
    "embed-range": (
        "t = op.scale * rays[:, op.axis] + op.offset",
        "t = (op.scale * rays[:, op.axis] + op.offset).clip(-1, 1)",
    ),
    "softplus-range": ("np.logaddexp(0, e)", "np.log1p(np.exp(np.float32(e)))"),
    "layernorm-range": (
        "x.var(axis=1, keepdims=True)",
        "np.float32(x * x).mean(1)[:, None] - np.float32(x.mean(1)[:, None]) ** 2",
    ),
    "invalid-08-utf8-surrogate": (".decode()", '.decode(errors="surrogatepass")'),
    "invalid-07-window": ("frame.window_size <= 2**23", "True"),
}


@pytest.mark.parametrize("name", BUGS)
def test_a_case_detects_the_bug_without_a_crash(cases_by_name, name):
    source, (old_text, new_text) = Path(plain.__file__).read_text("utf-8"), BUGS[name]
    assert source.count(old_text) == 1
    exec(source.replace(old_text, new_text), vars(decoder := ModuleType("planted")))
    assert passes_cases(decoder, [cases_by_name["sound"]])
    assert not passes_cases(decoder, [cases_by_name[name]])
