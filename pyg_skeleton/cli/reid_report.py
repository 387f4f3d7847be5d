"""Formatting the results of the re-identification commands as text."""

from pyg_skeleton.cli.report import list_split_metrics
from pyg_skeleton.cli.tables import Result, format_percent, format_table

_RETRIEVAL_COLUMNS = {
    "mAP": "mAP",
    "mAP_trapezoid": "trapezoid mAP",
    "rank1": "rank-1",
    "rank5": "rank-5",
    "rank10": "rank-10",
}


def format_retrieval(result: Result) -> str:
    methods = {result["method"]: result}
    if "cosine" in result:
        methods["cosine"] = result["cosine"]
    rows = (
        [name, *(format_percent(metrics[key]) for key in _RETRIEVAL_COLUMNS)]
        for name, metrics in methods.items()
    )
    excluded_count = result["queries_without_match"]
    lines = [
        format_table(("method", *_RETRIEVAL_COLUMNS.values()), rows),
        f"{result['queries']} queries; {excluded_count} without a match are excluded",
    ]
    template = (
        "At {false_accept_rate:.1%} false accepts (cosine {threshold:.3f}), "
        "{identification_rate:.2%} are detected and identified"
    )
    return "\n".join([*lines, *map(template.format_map, result["open_set"])])


def format_training(result: Result) -> str:
    sections = [
        f"{metrics['split'].capitalize()}:\n{format_retrieval(metrics)}"
        for metrics in list_split_metrics(result)
    ]
    return "\n".join([*sections, f"Saved in {result['run']}"])


def format_matches(result: Result) -> str:
    if result["out"]:
        return f"Saved the matches of {len(result['results'])} queries in {result['out']}"
    lines = []
    for row in result["results"]:
        identity = "unknown" if row["unknown"] else row.get("person") or ""
        lines.append(f"{row['query']}: {identity}".rstrip())
        for match in row["matches"]:
            person = "" if match["person"] is None else f"  (person {match['person']})"
            lines.append(f"  {match['similarity']:.3f}  {match['name']}{person}")
    return "\n".join(lines)


def format_search(result: Result) -> str:
    if result["false_accept_rate"] is None:
        return format_matches(result)
    header = "Threshold {threshold:.4f}, for a false-accept rate of {false_accept_rate:g}"
    return f"{header.format_map(result)}\n{format_matches(result)}"


def format_persons(result: Result) -> str:
    return format_table(("person", "images"), result["persons"].items())
