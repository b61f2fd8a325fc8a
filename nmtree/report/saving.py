"""Writing a study's metrics and tables, so that only a full run replaces those of a full run."""

from dataclasses import replace
from pathlib import Path

from nmtree.experiment import Measurements, Study
from nmtree.experiment.measurements import holds_full_run
from nmtree.files import read_csv
from nmtree.report import verdicts
from nmtree.report.cells import over_seeds
from nmtree.report.layouts import layout, table_names
from nmtree.report.markup import escape
from nmtree.report.section import Section, save_table
from nmtree.report.summary import gather
from nmtree.report.tables import lay_out


def _from_saved(section: Section, study: Study, file: str) -> Section:
    where = escape(
        Path(study.results.relative_to(study.results.parents[len(study.name.parts)]), file)
    )
    origin = f"These figures are redrawn from the saved {where}: nothing was trained here."
    return replace(section, text=f"{section.text}\n\n{origin}")


def would_replace(study: Study, measurements: Measurements) -> bool:
    """Only a profile's full run replaces the results of one."""
    return bool(measurements.changes) and holds_full_run(study.results)


def _unsaved(section: Section, measurements: Measurements) -> Section:
    reason = f"the folder holds a full run, and this study has {'; '.join(measurements.changes)}"
    return replace(section, text=f"{section.text}\n\nNot saved: {escape(reason)}.")


def _table(study: Study, name: str, measurements: Measurements) -> Section:
    own = layout(name).of(measurements)
    if not own.runs:
        own = layout(name).of(Measurements.load(study.results))
    section = lay_out(name, over_seeds(own.metrics), own)
    if own.read_from and own.runs:
        saved = (study.results / "tables" / f"{name}.{end}" for end in ("md", "csv", "tex"))
        if not all(map(Path.exists, saved)):
            save_table(section, name, study.results)
        return _from_saved(section, study, "metrics.csv")
    if own.runs and would_replace(study, measurements):
        return _unsaved(section, measurements)
    return save_table(section, name, study.results)


def table(study: Study, name: str) -> Section:
    """Write `tables/NAME.csv`, `.md` and `.tex`: table1 to 3, cmn_table1 to 4, or a method's own.

    If the study has no finished run for it, it is redrawn from the folder's `metrics.csv`.
    """
    return _table(study, name, study.measurements())


def claims(study: Study) -> Section:
    """Write `tables/claims.csv`, `.md` and `.tex`: a verdict on each claim that can be tested."""
    part = study.select([name for name in study.methods if name in verdicts.CLAIM_METHODS])
    found = verdicts.judge_claims(part.predictions(perturbed=True), part.assembly())
    if found.empty and (saved := study.results / "tables" / "claims.csv").exists():
        return _from_saved(verdicts.lay_out_claims(read_csv(saved)), study, "tables/claims.csv")
    if would_replace(study, measurements := study.measurements()):
        return _unsaved(verdicts.lay_out_claims(found), measurements)
    return save_table(verdicts.lay_out_claims(found), "claims", study.results)


def write_metrics(study: Study) -> Section:
    """Write `metrics.csv` and `runs.json`. Only a full run replaces those of a full run."""
    measurements = study.measurements()
    if not measurements.runs and (study.results / "metrics.csv").exists():
        measurements = Measurements.load(study.results)
    elif would_replace(study, measurements):
        return _unsaved(Section("`metrics.csv` stays.", frame=measurements.metrics), measurements)
    else:
        measurements.save(study.results)
    metrics = measurements.metrics
    text = f"`metrics.csv` has {len(metrics):,} measurements of {metrics.run.nunique()} runs."
    section = Section(text, frame=metrics)
    return _from_saved(section, study, "metrics.csv") if measurements.read_from else section


def write_report(study: Study) -> Section:
    """Write the metrics, the verdicts and every table, and gather them in `README.md`."""
    write_metrics(study)
    claims(study)
    measurements = study.measurements()
    for name in table_names():
        _table(study, name, measurements)
    return gather(study.results, study.plan.profile.name, study.plan.profile.description)
