"""The `group` level from end to end: gather the cohort, run the steps, and publish their tables and report."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from itertools import chain
from pathlib import Path

import joblib
import pandas as pd

from bids_manifold.console import abbreviated, counted, log
from bids_manifold.derivatives.dataset import group_folder, group_report, model_folder
from bids_manifold.derivatives.fitted import INHERITED, FittedAnalysis
from bids_manifold.derivatives.group import Output, write_output
from bids_manifold.derivatives.ownership import new_analysis, written_group_files
from bids_manifold.errors import JobError, ManifoldError, UsageError
from bids_manifold.files import write_file
from bids_manifold.group import store
from bids_manifold.group.cohort.cohort import gather_cohort
from bids_manifold.group.cohort.earlier import inherit, read_earlier
from bids_manifold.group.cohort.members import spool_in
from bids_manifold.group.cohort.memo import Memo
from bids_manifold.group.report.data import EXCLUDED, RUNS, cohort_sentence, data_notes, data_section, quality_table
from bids_manifold.group.report.data_methods import data_paragraph
from bids_manifold.group.report.manuscript import Manuscript
from bids_manifold.group.report.model import model_section
from bids_manifold.group.report.model_methods import model_paragraphs
from bids_manifold.group.report.runs_table import runs_table
from bids_manifold.group.report.standing import write_standing
from bids_manifold.group.runner import Runner, Source, cause_of, code_digest, digest_of
from bids_manifold.group.step import TESTS
from bids_manifold.group.step_list import CHAPTERS, DATA_AND_MODELS, STEPS
from bids_manifold.group.store import Outcome
from bids_manifold.inputs.annotations import annotation_sources
from bids_manifold.inputs.discovery import Dataset
from bids_manifold.inputs.events import events_files
from bids_manifold.inputs.headings import family_column
from bids_manifold.inputs.participants import Participants
from bids_manifold.models.description import Description
from bids_manifold.preparation.failures import Failures
from bids_manifold.preparation.known_locations import find_locations
from bids_manifold.reports.page import Rendered, Section, render
from bids_manifold.reports.terms import terms_in
from bids_manifold.settings import GroupSettings

_OUT_OF_DATE = (
    "This section and its tables are from an earlier command, and may not fit this one's runs and results. A full "
    "group level that finishes brings them up to date."
)


def chosen_steps(analyses: tuple[str, ...]) -> list[str]:
    """Return the names of the steps that --analyses asks for, which by default are all."""
    known = {RUNS.name, EXCLUDED.name}.union(*(step.names for step in STEPS.values()))
    if unknown := sorted(set(analyses) - known):
        raise UsageError(f"--analyses {abbreviated(unknown)}: is no table. They are: {', '.join(sorted(known))}.")
    return [name for name, step in STEPS.items() if not analyses or step.names.intersection(analyses)]


def _published(folder: Path, is_partial: bool) -> dict[str, Outcome]:
    """Return the outcomes that the folder's present analysis was made of."""
    if not any(map(Path.exists, written_group_files(folder))):
        return {}
    if (outcomes := store.published(store.store_folder(folder))) is None and is_partial:
        raise UsageError(
            f"{folder}: its steps are not stored, so --analyses could not keep its other results in the report. Run "
            "group once without --analyses, or give this analysis an --analysis-label."
        )
    return outcomes or {}


def _with_earlier(runner: Runner, published: Mapping[str, Outcome]) -> dict[str, Outcome]:
    """Return this command's outcomes, and for the other steps the earlier ones, in the report's order.

    An earlier one that had other inputs keeps its tables and figures, but makes no claim about this cohort.
    """
    known = {**published, **runner.outcomes}
    outcomes = {name: known[name] for name in STEPS if name in known}
    for name in outcomes.keys() - runner.outcomes.keys():
        if name in runner.errors or known[name].inputs != runner.inputs_of(name, known):
            section = known[name].section
            section = section and section._replace(warnings=[_OUT_OF_DATE], findings=[], limits=[])
            outcomes[name] = replace(known[name], section=section, methods=[], results=[], notes=[])
    return outcomes


def _absent_sections(runner: Runner, outcomes: Mapping[str, Outcome], root: Path) -> list[Section]:
    """Say which steps failed, and why the others that have no section were left out."""
    failed, titles = [], defaultdict(list)
    for name, step in STEPS.items():
        if error := runner.errors.get(name):
            cause = cause_of(error).replace(f"{runner.group_folder.parent}/", "").replace(f"{root}/", "")
            failed.append(f"{step.title} failed. {cause}")
        elif reason := outcomes[name].left_out if name in outcomes else "--analyses did not ask for it.":
            titles[reason].append(step.title)
    notes = [f"{', '.join(left_out)}: left out. {reason}" for reason, left_out in titles.items()]
    if notes:
        log.info("\n".join(notes))
    return [Section(notes, failed, title="Left out")] if notes or failed else []


def _manuscript(
    runner: Runner, outcomes: Mapping[str, Outcome], dataset: Dataset, quality: pd.DataFrame, excluded: pd.DataFrame
) -> Manuscript:
    """Gather the methods: a paragraph on the data, one on each model, and one for each chapter of analyses."""
    cohort, settings = runner.cohort, runner.settings
    paragraphs = [data_paragraph(cohort, settings, dataset.selection.settings, quality, excluded)]
    paragraphs += model_paragraphs(cohort, quality, is_given=bool(settings.model))
    for steps in CHAPTERS.values():
        sentences = (sentence for step in steps if step.name in outcomes for sentence in outcomes[step.name].methods)
        paragraphs.append(" ".join(dict.fromkeys(sentences)))
    if any(outcome.methods for outcome in outcomes.values()):
        paragraphs.append(
            f"Folds, samples and nulls were drawn with seed {settings.seed}. Any q values control the false discovery "
            "rate within an analysis (Benjamini and Hochberg, 1995)."
        )
    return Manuscript(list(filter(None, paragraphs)))


def _chapters(
    opening: list[Section], outcomes: Mapping[str, Outcome], absent: list[Section], manuscript: Manuscript
) -> dict[str, list[Section | Rendered]]:
    sections = {name: outcome.section for name, outcome in outcomes.items() if outcome.section}
    chapters: dict[str, list[Section | Rendered]] = {
        chapter: [sections[step.name] for step in steps if step.name in sections] for chapter, steps in CHAPTERS.items()
    }
    chapters[DATA_AND_MODELS][:0] = opening
    results = [" ".join(outcome.results) for outcome in outcomes.values() if outcome.results]
    chapters["For the paper"] = [*([Section(results, title="Results")] if results else []), *manuscript.sections()]
    text = " ".join(
        paragraph for members in chapters.values() for section in members for paragraph in section.paragraphs
    )
    return chapters | {"Appendix": [*absent, Section(terms=terms_in(text), title="Terms")]}


def _publish(runner: Runner, outcomes: Mapping[str, Outcome], dataset: Dataset, table: Participants) -> None:
    """Replace the analysis's files and its report. The user's files in its folder stay."""
    cohort, settings, folder = runner.cohort, runner.settings, runner.group_folder
    quality = quality_table(cohort, table)
    rows = [*cohort.exclusions.rows, *(row for outcome in outcomes.values() for row in outcome.excluded)]
    excluded = pd.DataFrame(list(dict.fromkeys(map(tuple, rows))), columns=list(EXCLUDED.columns))
    tests = pd.DataFrame([row for outcome in outcomes.values() for row in outcome.tests], columns=list(TESTS.columns))
    outputs = [Output(RUNS, quality.replace({"flags": {"": None}})), Output(EXCLUDED, excluded)]
    outputs += [Output(TESTS, tests)] if len(tests) else []

    notes = chain(data_notes(cohort, dataset), table.notes, *(outcome.notes for outcome in outcomes.values()))
    runs = runs_table(quality, cohort, table, settings)
    opening = [data_section(quality, runs, excluded, list(dict.fromkeys(notes))), model_section(cohort.description)]
    manuscript = _manuscript(runner, outcomes, dataset, quality, excluded)
    chapters = _chapters(opening, outcomes, _absent_sections(runner, outcomes, dataset.root), manuscript)
    title = ": ".join(filter(None, ["Group report", settings.analysis_label]))

    files = {name: path for outcome in outcomes.values() for name, path in outcome.files.items()}
    figures = {name: content for section in opening for name, content in section.figure_files().items()}
    neighbour = next((f"{folder.name}/{name}" for name in (*figures, *files) if name.endswith(".svg")), "")
    page = render(title, chapters, folder.name, cohort_sentence(quality), neighbour)
    with new_analysis(folder, page, files) as scratch:
        write_standing(scratch, cohort, quality, excluded)
        for output in outputs:
            write_output(scratch, output, cohort.sidecar("frames", runner.settings_of(*STEPS)))
        for name, content in (figures | manuscript.files()).items():
            write_file(scratch / name, content)
        # Those of this command come last, so that they prevail over any that no longer fit them.
        latest_last = sorted(outcomes, key=runner.outcomes.__contains__)
        if parts := [part for name in latest_last if (part := outcomes[name].fitted())]:
            fitted = reduce(FittedAnalysis.joined_with, parts)
            replace(fitted, settings=settings.pick(INHERITED) | fitted.settings).write(scratch)
    store.mark_published(store.store_folder(folder), outcomes)
    log.info("The report is %s.", group_report(folder))


def _stamps(paths: list[Path]) -> list[tuple[str, int, int]]:
    """Return the name, size and time of change of each file that is there."""
    return [(path.name, (status := path.stat()).st_size, status.st_mtime_ns) for path in paths if path.exists()]


def run_group(
    dataset: Dataset, output: Path, description: Description, settings: GroupSettings, failures: Failures
) -> None:
    """Raise JobError after the report is written if any step failed."""
    folder, table = group_folder(output, settings.analysis_label), Participants.of(dataset)
    published = _published(folder, bool(settings.analyses))
    if earlier := read_earlier(output, description, settings):
        settings, earlier = inherit(settings, earlier, table)
    settings = replace(settings, family=family_column(settings.family, table.headings))
    family_of = table.column(settings.family) if settings.family else {}
    locations = find_locations(
        description.space, settings.model or model_folder(output), settings.region_locations, dataset
    )
    with spool_in(output) as spool:
        cohort = gather_cohort(dataset, output, description, settings, table, earlier, failures, spool)
        tables = _stamps([path for member in cohort.members for path in member.outputs.tables(member.record)])
        events = _stamps([path for run in dataset.runs for path in events_files(dataset.tree, run)])
        annotated = (source for run in dataset.runs for source in annotation_sources(dataset.tree, run))
        events += _stamps([path for source in dict.fromkeys(annotated) for path in (source.path, *source.sidecars)])
        records = [member.record for member in cohort.members]
        sources = {
            "cohort": Source(cohort, digest_of(records, tables, cohort.left_out.tolist())),
            "dataset": Source(dataset, digest_of([run.name for run in dataset.runs], events)),
            "table": Source(table, digest_of(_stamps(table.sources))),
            "family_of": Source(family_of, digest_of(family_of)),
            "locations": Source(locations, joblib.hash(locations)),
            "earlier": Source(earlier, digest_of(earlier and _stamps(sorted(earlier.folder.glob("fitted.*"))))),
        }
        key = digest_of(code_digest(), sources["cohort"].digest, sources["earlier"].digest, settings.seed)
        sources["memo"] = Source(
            Memo(store.store_folder(folder).with_name("baselines.npz"), key, settings.overwrite), ""
        )
        runner = Runner(STEPS, sources, settings, cohort, table.notes, folder, failures)
        # The steps whose options were typed go first, so that a mistyped name need not wait for the others.
        typed = {name: len(settings.given & runner.settings_of(name).keys()) for name in STEPS}
        runner.run(sorted(chosen_steps(settings.analyses), key=typed.__getitem__, reverse=True))
    _publish(runner, _with_earlier(runner, published), dataset, table)
    if failed := [STEPS[name].title for name in runner.errors]:
        status = getattr(next(iter(runner.errors.values())), "status", ManifoldError.status)
        raise JobError(f"{counted(len(failed), 'step')} failed, for the reasons above: {', '.join(failed)}.", status)
