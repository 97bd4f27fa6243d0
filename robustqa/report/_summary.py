"""The page's first lines: which system is best, which one made the file to hand in, and why they differ."""

from collections.abc import Iterator, Sequence

from robustqa.jobs._memory import PIPELINE
from robustqa.report._splits import DEV, TEST
from robustqa.report._uploads import Checked, Standing, standing
from robustqa.report.analysis import Analysis, Scored, _f1_of, _lead_of, within_noise
from robustqa.report.folders import Contents, Result, _member_name
from robustqa.report.lineage import _KINDS
from robustqa.report.systems import Comparison
from robustqa.report.tables import Number
from robustqa.results.intervals import Interval

Line = tuple[str, str]  # its first words, which are bold, and the rest


def summary(
    contents: Contents, found: Sequence[Comparison], analyses: Sequence[Analysis], file: Checked | None
) -> Iterator[Line]:
    ours = file.dev if file else None
    if analyses:
        analysis, best = _best(analyses, ours)
        yield f"Best on {analysis.comparison.split}: {best.row.label}.", _about_best(analysis, best, found)
    if file:
        words = "To upload" if contents.for_course and file.is_test else "Last checked"
        yield f"{words}: {contents.place(file.path)}.", " ".join(_about_file(contents, found, file))
        if ours and any(trial.result.same_system(ours.result) for trial in best.row.trials):
            yield "They are the same system.", ""
        elif ours:
            yield "Why they differ.", " ".join(_differences(found, best, ours, file))
    elif contents.for_course:
        yield "Nothing to upload yet.", "No file here has been checked with submit.py."


def _best(analyses: Sequence[Analysis], ours: Standing | None) -> tuple[Analysis, Scored]:
    """On the dev set of the file's system, or else on the one with most systems. Sweeps on it count too."""
    shown = [analysis.comparison for analysis in analyses]
    main = ours.comparison if ours else max(shown, key=lambda each: (each.split.name == DEV, len(each.rows)))
    systems = [(each, system) for each in analyses if each.comparison.is_like(main) for system in each.systems]
    return max(systems, key=lambda pair: (round(pair[1].f1.overall.mean, 9), bool(ours and pair[1].row is ours.row)))


def _about_best(analysis: Analysis, best: Scored, found: Sequence[Comparison]) -> str:
    seeds = len(best.row.trials)
    text = f"F1 {_spelled(best.f1.overall)}" + (f", the mean of {seeds} seeds" if seeds > 1 else "")
    if rules := analysis.comparison.questions.rules:
        text += f", by {rules}"
    if best is not analysis.baseline:
        text += f"; against {analysis.baseline.row.label}, {_spelled_gain(best.f1_gain.overall)}"
    if tied := [system.row.label for system in analysis._highest if system is not best]:
        text += f"; tied with {', '.join(tied) if len(tied) <= 3 else f'{len(tied)} others'}"
    if len(analysis.systems) > 2:
        text += f". As the highest of {len(analysis.systems)} on these questions, that is a little optimistic"
    return f"{text}. {_on_test(best.row.trials[0].result, found) if seeds == 1 else ''}".strip()


def _about_file(contents: Contents, found: Sequence[Comparison], file: Checked) -> Iterator[str]:
    if not file.intact:
        yield "It has changed or gone since submit.py checked it, and what follows is about the file as it was then."
    if not file.is_test:
        yield "No file for the test set has been checked."
    if not file.maker:
        yield "No evaluation in this folder gave its answers, so its system is unknown."
        return
    name, system = contents.place(file.maker.holder), file.maker.system
    members = " + ".join(map(_member_name, system.sources))
    if len(system.sources) > 1:
        yield f"It was made by {name}, the {_KINDS.get(system.kind, system.kind)} of {members}."
    elif system.kind == "vote":
        yield f"It was made by {name}, which is {members} alone."
    else:
        yield f"It was made by {name}."
    if file.dev:
        row = file.dev.row.label
        yield f"Its dev F1 is {_spelled(_f1_of([file.dev.result]))}" + ("." if row == name else f", in the row {row}.")
    else:
        yield "That system has no score on dev."
    yield _on_test(file.maker, found)


def _differences(found: Sequence[Comparison], best: Scored, ours: Standing, file: Checked) -> Iterator[str]:
    """Only what the folder shows. It cannot know what its owner had in mind."""
    name, results = best.row.label, [trial.result for trial in best.row.trials]
    system = results[0].system
    yield f"Against the file's system, {name} scores {_spelled_gain(_lead_of(results, [ours.result]))}."
    if system.transductive and not ours.result.system.transductive:
        yield "It is transductive: it learnt from the text of the questions that it answers, and the other did not."
    if system.public_checkpoint and not ours.result.system.public_checkpoint:
        yield "It descends from a public QA checkpoint, and the other does not."
    if results[0].weighed_on_dev:
        yield "Its weights were chosen on dev, so its score is a little optimistic."
    if any(standing(result, found, TEST) for result in results):
        yield "It has answered the test set too, but its file is not the last that submit.py checked."
    else:
        yield "It has not answered the test set."
    if (file.ledger.parent / PIPELINE).exists():
        yield "Step 8 follows the profile, and not the highest score, unless --ensemble or --members say otherwise."


def _on_test(result: Result, found: Sequence[Comparison]) -> str:
    place = standing(result, [comparison for comparison in found if comparison.questions.labelled], TEST)
    return f"On {place.comparison.split}, its F1 is {_spelled(_f1_of([place.result]))}." if place else ""


def _spelled(found: Interval, signed: bool = False) -> str:
    number = Number(found.mean, interval=found if found.known else None, signed=signed)
    return f"{number} {number.bounds}".strip()


def _spelled_gain(gain: Interval) -> str:
    verdict = "may be noise" if not gain.known else "is within noise" if within_noise(gain) else "is more than noise"
    return f"{_spelled(gain, signed=True)}, which {verdict}"
