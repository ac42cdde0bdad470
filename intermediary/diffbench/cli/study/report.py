"""The files of `diffbench experiment`."""

from collections.abc import Mapping, Sequence
from typing import Any

from diffbench.cli.study import plots
from diffbench.cli.study.workbook import workbook
from diffbench.graphs.experiments.results import (
    Result,
    comparison_table,
    distribution_table,
    timeline_table,
)
from diffbench.graphs.metrics.corpus import OPERATION_LEVEL
from diffbench.graphs.metrics.tables import METRICS, Table, markdown


def report_files(results: Sequence[Result], settings: Mapping[str, Any]) -> dict[str, bytes]:
    """Contents by relative path."""
    rows = [(f"--{name.replace('_', '-')}", str(value)) for name, value in settings.items()]
    note = "Each experiment overrides those that it varies or fixes."
    common = Table("settings", "Settings", ("option", "value"), rows, note)
    files, sections = {}, ["# GenDice's experiments\n", markdown(common)]
    for result in results:
        name, title, _ = result.experiment
        images = {metric: plots.timeline(result, metric) for metric in OPERATION_LEVEL}
        nodes = {label: outcome.distribution for label, outcome in result.outcomes.items()}
        images["distribution"] = plots.distribution(title, nodes)
        sections.append(markdown(comparison_table(result)))
        for subject, image in images.items():
            files[f"{name}/{subject}.png"] = image
            sections.append(f"![{subject}]({name}/{subject}.png)\n")
    kinds = (comparison_table, timeline_table, distribution_table)
    files["tables.xlsx"] = workbook([*(kind(r) for kind in kinds for r in results), common])
    files["report.md"] = "\n".join(sections).encode()
    return files


def document(results: Sequence[Result]) -> dict[str, Any]:
    """For JSON: by experiment, and then by arm."""
    return {
        experiment.name: {
            label: {
                "repetitions": outcome.repetitions,
                "models": outcome.final["models"],
                "timeout": not outcome.final["models"],
                "metrics": {name: outcome.final[name] for name in METRICS},
                "samples": [
                    {"seconds": time, **sample}
                    for time, sample in zip(outcome.times, outcome.samples, strict=True)
                ],
                "distribution": outcome.distribution,
            }
            for label, outcome in outcomes.items()
        }
        for experiment, outcomes in results
    }
