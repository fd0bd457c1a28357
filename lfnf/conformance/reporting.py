"""Case results as a table, as JSON and as JUnit XML."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any
from xml.etree import ElementTree

from lfnf.common.indexing import AXIS_NAMES
from lfnf.conformance.cases import Case
from lfnf.conformance.evaluation import CaseResult, WorstSample
from lfnf.metrics.registry import METRICS
from lfnf.metrics.scores import get_epi_means

_ROW_FORMAT = "{:{name_width}}  {:6}{:>14}{:>16}{:>18}{:>13}{:>10}  {}"


def count_statuses(results: Sequence[CaseResult]) -> Counter[str]:
    """Return how many of `results` have each status: "pass", "fail" or "skip"."""
    return Counter(result.status for result in results)


def _format_epi_score(result: CaseResult, metric_name: str) -> str:
    """Return the mean score in the worse EPI direction, or an empty string if there is none."""
    means = get_epi_means(result.scores, metric_name) if result.scores else []
    find_worst = min if METRICS[metric_name].higher_is_better else max
    score = find_worst(means, default=math.nan)
    return "" if math.isnan(score) else f"{score:.3g}"


def _format_worst_sample(sample: WorstSample) -> str:
    position = ", ".join(
        f"{name} {value:.10g}" for name, value in zip(AXIS_NAMES, sample.position, strict=True)
    )
    return (
        f"worst sample: {sample.actual:g}, expected {sample.expected}, "
        f"at {position}; output{list(sample.index)}"
    )


def _describe_failure(result: CaseResult) -> list[str]:
    """Return the lines that help to debug `result`, or none if it did not fail."""
    lines = []
    if result.worst_sample and result.status == "fail":
        lines.append(_format_worst_sample(result.worst_sample))
    lines += [f"| {line.expandtabs(4)}" for line in result.log.splitlines()]
    if result.command:
        lines += [f"files: {result.directory}", f"reproduce: {result.command}"]
    return lines


def _format_row(result: CaseResult, name_width: int) -> str:
    checks = {check.name: f"{check.value:.3g} / {check.limit:.3g}" for check in result.checks}
    cells = [checks.get(name, "") for name in ("peak", "rms", "epi_gmsd")]
    cells += [_format_epi_score(result, metric_name) for metric_name in ("mw-psnr", "nice")]
    has_failed = result.status == "fail"
    status = result.status.upper() if has_failed else result.status
    note = f"{result.detail} ({result.about})" if has_failed else result.detail
    return _ROW_FORMAT.format(result.name, status, *cells, note, name_width=name_width).rstrip()


def format_table(results: Sequence[CaseResult]) -> Iterator[str]:
    """Yield the column titles, a row for each of `results` with any failure, and the totals."""
    titles = "Peak / limit", "RMS / limit", "EPI-GMSD / limit", "EPI MW-PSNR", "EPI NICE", ""
    name_width = max(map(len, ["Case", *(result.name for result in results)]))
    yield _ROW_FORMAT.format("Case", "", *titles, name_width=name_width).rstrip()
    for result in results:
        yield _format_row(result, name_width)
        yield from (f"    {line}" for line in _describe_failure(result))
    counts = count_statuses(results)
    yield f"{counts['pass']} passed, {counts['fail']} failed, {counts['skip']} skipped"


def serialise_case(case: Case) -> dict[str, Any]:
    """Return the JSON object for `case` in `lfnf-conform --list --json`."""
    is_valid = case.expected is not None
    return {"name": case.name, "about": case.description, "level": case.level, "valid": is_valid}


def format_case_list(cases: Sequence[Case]) -> Iterator[str]:
    """Yield a line for each of `cases`: its name, its level or "invalid", and its description."""
    name_width = max(len(case.name) for case in cases)
    for case in cases:
        level = "invalid" if case.expected is None else f"level {case.level}"
        yield f"{case.name:{name_width}}  {level}  {case.description}"


def _replace_non_finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def serialise_result(result: CaseResult) -> dict[str, Any]:
    """Return `result` as a JSON object, with None for a value that is not finite."""
    checks = {
        check.name: {"value": _replace_non_finite(check.value), "limit": check.limit}
        for check in result.checks
    }
    scores = result.scores.as_json()["metrics"] if result.scores else None
    sample = result.worst_sample
    worst_sample = sample and vars(sample) | {"actual": _replace_non_finite(sample.actual)}
    return vars(result) | {"checks": checks, "scores": scores, "worst_sample": worst_sample}


def _replace_unprintable(text: str) -> str:
    """XML cannot represent control characters."""
    return "".join(character if character.isprintable() else "?" for character in text)


def format_junit(results: Sequence[CaseResult]) -> bytes:
    """Return `results` as one JUnit XML test suite, in UTF-8."""
    counts = count_statuses(results)
    totals = {"tests": len(results), "failures": counts["fail"], "skipped": counts["skip"]}
    attributes = {key: str(count) for key, count in totals.items()}
    suite = ElementTree.Element("testsuite", attributes, name="lfnf")
    for result in results:
        name = _replace_unprintable(result.name)
        element = ElementTree.SubElement(suite, "testcase", classname="lfnf", name=name)
        details = [result.detail] if result.detail else []
        details += [
            f"{check.name} {check.value:.4g} (limit {check.limit:.4g})" for check in result.checks
        ]
        message = _replace_unprintable(", ".join(details))
        if result.status != "pass":
            tag = "failure" if result.status == "fail" else "skipped"
            text = "\n".join(map(_replace_unprintable, _describe_failure(result)))
            ElementTree.SubElement(element, tag, message=message).text = text
        ElementTree.SubElement(element, "system-out").text = message
    return ElementTree.tostring(suite, "utf-8", xml_declaration=True)
