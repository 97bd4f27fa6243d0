"""The page's first lines: which system is best, which one made the file to hand in, and why they differ."""

from collections.abc import Iterator, Sequence

from robustqa.catalogue.entries import source_name
from robustqa.catalogue.folder import Catalogue, Checked
from robustqa.catalogue.paths import Paths
from robustqa.catalogue.results import DEV, TEST, Result, ways_of_answering
from robustqa.data import layout
from robustqa.jobs.commands import quoted, spell
from robustqa.report.analysis import Analysis, Scored, f1_of, lead_of, within_noise
from robustqa.report.lineage import KINDS
from robustqa.report.systems import Comparison, standing
from robustqa.report.tables import Number
from robustqa.results.intervals import Interval
from robustqa.results.old_commands import flags_of

Line = tuple[str, str]  # its first words, which are bold, and the rest
_TRANSDUCTIVE = "It is transductive: it learnt from the text of the questions that it answers."


def summary(catalogue: Catalogue, found: Sequence[Comparison], analyses: Sequence[Analysis]) -> Iterator[Line]:
    file = catalogue.handed_in
    *_, ours = (file and file.maker and standing(file.maker, found, DEV)) or [None]
    if analyses:
        analysis, best, count = _best(analyses, ours)
        comparison = analysis.comparison
        name = f"{best.row.label} ({comparison.heading})" if comparison.heading else best.row.label
        yield f"Best on {comparison.split}: {name}.", " ".join(_about_best(analysis, best, count, found))
    if file:
        words = "To upload" if catalogue.for_course and file.is_test else "Last checked"
        yield f"{words}: {catalogue.place(file.path)}.", " ".join(_about_file(catalogue, found, file))
        if ours and any(map(ours.same_system, best.row.results)):
            yield "They are the same system.", ""
        elif ours:
            yield "Why they differ.", " ".join(_differences(catalogue, best, ours))
    elif catalogue.for_course:
        yield "Nothing to upload yet.", "No file here has been checked with submit.py."


def _best(analyses: Sequence[Analysis], ours: Result | None) -> tuple[Analysis, Scored, int]:
    """On the dev set of the file's system, or else on the one with most systems; and of how many, sweeps included."""
    shown = [analysis.comparison for analysis in analyses]
    main = max(shown, key=lambda c: (any(ours in row.results for row in c.rows), c.split.name == DEV, len(c.rows)))
    systems = [(each, system) for each in analyses if each.comparison.is_like(main) for system in each.systems]
    return *max(systems, key=lambda pair: (pair[1].rank, ours in pair[1].row.results)), len(systems)


def _about_best(analysis: Analysis, best: Scored, count: int, found: Sequence[Comparison]) -> Iterator[str]:
    first, *others = best.row.results
    text = f"F1 {Number.of(best.f1.overall).spelled}" + (f", the mean of {len(others) + 1} seeds" if others else "")
    text += "".join(f", {words}" for words in (first.rules and f"by {first.rules}", first.header.caveat) if words)
    if analysis.has_gain(best):
        text += f"; against {analysis.baseline.row.label}, {_spelled_gain(best.f1_gain.overall)}"
    if tied := [system.row.label for system in analysis.highest if system is not best]:
        text += f"; tied with {', '.join(tied) if len(tied) <= 3 else f'{len(tied)} others'}"
    yield f"{text}."
    yield from _other_rules(first, analysis.baseline.row.results[0])
    if first.system.transductive:
        yield _TRANSDUCTIVE
    if count > 2:
        yield f"As the highest of {count} on these questions, that is a little optimistic."
    if not others:
        yield from _on_test(first, found)


def _about_file(catalogue: Catalogue, found: Sequence[Comparison], file: Checked) -> Iterator[str]:
    if not file.intact:
        yield "It has changed or gone since submit.py checked it, and what follows is about the file as it was then."
    if not file.is_test:
        yield "No file for the test set has been checked."
    if not file.maker:
        yield "No evaluation in this folder gave its answers, so its system is unknown."
        return
    name, system, owner = catalogue.place(file.maker.holder), file.maker.system, catalogue.owners.get(file.maker)
    members = " + ".join(map(source_name, system.sources))
    if len(system.sources) > 1:
        yield f"It was made by {name}, the {KINDS.get(system.kind, system.kind)} of {members}."
    elif system.kind == "vote":
        yield f"It was made by {name}, which is {members} alone."
    else:
        yield f"It was made by {catalogue.name(owner) if owner else name}."
    if system.transductive:
        yield _TRANSDUCTIVE
    if place := standing(file.maker, found, DEV):
        _, row, result = place
        where = "" if row.label == name else f", in the row {row.label}"
        yield f"Its dev F1 is {Number.of(f1_of([result])).spelled}{where}."
    else:
        yield "That system has no score on dev."
    yield from _on_test(file.maker, found)


def _differences(catalogue: Catalogue, best: Scored, ours: Result) -> Iterator[str]:
    """Only what the folder shows. It cannot know what its owner had in mind."""
    results = best.row.results
    system = results[0].system
    yield f"Against the file's system, {best.row.label} scores {_spelled_gain(lead_of(results, [ours]))}."
    yield from _other_rules(results[0], ours)
    if system.public_checkpoint and not ours.system.public_checkpoint:
        yield "It descends from a public QA checkpoint, and the other does not."
    # Weights for each dataset do not count, because their dev score is cross-validated.
    if "weights" in system.settings and "--weights" not in flags_of(results[0].header.command):
        yield "Its weights were chosen on dev, so its score is a little optimistic."

    paths, maker = Paths(catalogue), catalogue.owners.get(ours)
    members = {trial.result.folder: paths.shown(str(trial.folder or trial.result.folder)) for trial in best.row.trials}
    pipeline = next((each for each in catalogue.pipelines if each.state and maker in each.made), None)
    if pipeline:
        yield "A pipeline chooses its file by a rule that was set beforehand, and not by the highest score."
        yield from filter(None, [pipeline.reasons.get(ours.folder)])
        names = [pipeline.names.get(evaluation, folder) for evaluation, folder in members.items()]
        command = ["08_submit", "--save-dir", paths.shown(str(pipeline.folder)), "--members", *names]
        yield f"To take {best.row.label} instead: {quoted(['robustqa', *command])}"
    else:
        test = ["--eval-dir", f"datasets/{layout.TEST}", "--eval-datasets", ",".join(ours.questions.datasets)]
        out = f"{paths.save_dir}/best"
        answer = ["ensemble.py", "--runs", *members.values(), *test, "--save-dir", out, "--sub-file", "answers.csv"]
        yield "The file is the last that submit.py checked, whatever its score."
        yield f"To answer the test set with {best.row.label} instead: {spell(answer)}"


def _other_rules(ours: Result, theirs: Result) -> Iterator[str]:
    first, second = ways_of_answering([ours, theirs])
    if first:
        yield f"The two answer under different rules ({first}, against {second}), which alone can make a gain."


def _on_test(result: Result, found: Sequence[Comparison]) -> Iterator[str]:
    if place := standing(result, found, TEST):
        comparison, _, other = place
        yield f"On {comparison.split}, its F1 is {Number.of(f1_of([other])).spelled}."


def _spelled_gain(gain: Interval) -> str:
    verdict = "may be noise" if not gain.known else "is within noise" if within_noise(gain) else "is more than noise"
    return f"{Number.of(gain, signed=True).spelled}, which {verdict}"
