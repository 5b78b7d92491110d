"""`detailed_results.html`: one page that needs no other file."""

from pathlib import Path
from typing import Any

import jinja2

from .results import Results


def render_report(results: Results, report: dict[str, Any], metadata: dict[str, Any]) -> str:
    """`report` is what the submission told `logger.report`, if anything."""
    from . import charts  # Matplotlib takes half a second to import; spend it only when drawing.

    score_charts = [
        charts.score_chart(aspect.title(), {key: results.score(t) for key, t in groups.items()})
        for aspect, groups in (("ways", results.by("ways")), ("shots", results.by("shots")))
        if len(groups) > 1
    ]
    workers = report.get("workers", {})
    curves = {name: worker["curve"] for name, worker in workers.items() if "curve" in worker}
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = lambda share: f"{100 * share:.1f}"
    return environment.get_template("report.html").render(
        results=results,
        report=report,
        score_charts=score_charts,
        curves=charts.learning_curves(curves) if curves else "",
        phases=_phases(results, report, metadata),
    )


def _phases(results: Results, report: dict[str, Any], metadata: dict[str, Any]) -> dict[str, float]:
    phases = report.get("seconds") or {"meta-training": metadata.get("Meta-train time", 0)}
    phases = phases | {"meta-testing": metadata.get("Meta-test time", 0)}
    return {"reading data": max(0, results.seconds - sum(phases.values())), **phases}
