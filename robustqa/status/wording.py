"""The status as text for a terminal. It is made from the JSON alone, so the two always say the same."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from robustqa.catalogue.entries import INTERRUPTED, OUT_OF_DATE, RUNNING
from robustqa.jobs.commands import spell
from robustqa.report.tables import printable
from robustqa.text_tables import aligned

Json = Mapping[str, Any]


def overview(status: Json) -> str:
    entries, save_dir = status["entries"], status["save_dir"]
    summary = f"{save_dir} uses {_size(status['bytes'])}" + ("." if entries else ", and holds no run or evaluation.")
    paragraphs = [
        [summary],
        _table(entries, len(status["dev"]) > 1) if entries else [],
        [*_best(status["dev"]), _last_checked(status["last_checked"])] if entries else [],
        [*_launchers(status), *_resuming(entries)],
        [*_offers(save_dir, status["unneeded"], status["replaced"])],
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def to_free(items: Sequence[Json], replaced: Sequence[Json]) -> str:
    lines = (
        [f"Nothing needs these, which take {_total(items)}:", *_sized(items)]
        if items
        else ["There is nothing to free."]
    )
    if replaced:
        lines += [
            "These runs were replaced, but may have made a file that you handed in, so they stay:",
            *_sized(replaced),
        ]
    return "\n".join(lines)


def _sized(items: Sequence[Json]) -> list[str]:
    rows = aligned([[printable(item["path"]), _size(item["bytes"])] for item in items])
    return [f"  {row}  {printable(item['reason'])}" for row, item in zip(rows, items, strict=True)]


def freed(size: int, kept: int) -> str:
    return f"Freed {_size(size)}." + (f" {kept} of them stayed, as the folder has changed meanwhile." if kept else "")


def _size(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"


def _total(items: Sequence[Json]) -> str:
    return _size(sum(item["bytes"] for item in items))


def _duration(seconds: float) -> str:
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min" if seconds >= 90 else f"{seconds:.0f} s"


def _table(entries: Sequence[Json], several_sets: bool) -> list[str]:
    rows, states = [["", "kind", "dev F1", "EM", "disk"]], ["state"]
    for entry in entries:
        scores = ["", ""] if entry["f1"] is None else [f"{entry['f1']:.2f}", f"{entry['em']:.2f}"]
        if several_sets and entry["f1"] is not None:
            scores[0] = f"[{entry['dev'] + 1}] {scores[0]:>5}"
        rows.append([printable(entry["name"]), printable(entry["kind"]), *scores, _size(entry["bytes"])])
        states.append(printable(_state(entry)))
    return [f"{row}  {state}" for row, state in zip(aligned(rows), states, strict=True)]


def _state(entry: Json) -> str:
    details = [entry["detail"]] if entry["detail"] else []
    if progress := entry["progress"]:
        details.append(f"step {progress['step']:,} of {progress['total']:,}")
        if entry["state"] == RUNNING:
            details.append(f"about {_duration(progress['seconds_left'])} left")
    state = f"{entry['state']}: {', '.join(details)}" if details else entry["state"]
    return "; ".join([state, *entry["remarks"]])


def _best(sets: Sequence[Json]) -> Iterator[str]:
    for number, dev in enumerate(sets, 1):
        mark = f"[{number}] " if len(sets) > 1 else ""
        unit = "questions" if dev["task"] == "qa" else "sentences"
        decoder = ", with the starter decoder" if dev["decoder"] == "starter" else ""
        rules = f", by {dev['rules']}" if dev["rules"] else ""
        found = "none has finished"
        if best := dev["best"]:
            notes = {"transductive": best["transductive"], OUT_OF_DATE: best["state"] == OUT_OF_DATE}
            notes |= dict.fromkeys(best["remarks"], True)
            found = f"{best['name']}, F1 {best['f1']:.2f}" + "".join(f" ({note})" for note in notes if notes[note])
        questions = f"{dev['count']:,} {unit} of {', '.join(dev['datasets'])}"
        yield printable(f"{mark}Best on {questions}{decoder}{rules}: {found}.")
        if dev["never_answering"] is not None:
            yield f"{mark}Never answering scores {dev['never_answering']:.2f}."
    if sets:
        yield "A score that was picked on dev is optimistic. report.py gives intervals."


def _last_checked(upload: Json | None) -> str:
    if not upload:
        return "No file has been checked with submit.py."
    when = datetime.fromisoformat(upload["checked"]).astimezone().strftime("%Y-%m-%d %H:%M")
    line = f"Last checked: {upload['file']}, on {when}"
    line += f", with F1 {upload['f1']:.2f}" if upload["f1"] is not None else ""
    line += f", made by {upload['made_by']}" if upload["made_by"] else ""
    line += f" ({upload['note']})" if upload["note"] else ""
    return printable(line + (". It has changed or gone since." if upload["changed"] else "."))


def _launchers(status: Json) -> Iterator[str]:
    for pipeline in status["pipelines"]:
        start, step = f"The pipeline in {printable(pipeline['path'])}", pipeline["step"]
        if pipeline["state"] == RUNNING:
            yield f"{start} is running."
        elif pipeline["state"] == INTERRUPTED:
            remedy = f"This resumes it, with its runs:\n  {pipeline['resume']}" if pipeline["resume"] else None
            yield f"{start} has stopped{f' in {step}' if step else ''}. {remedy or 'Repeat its command to resume it.'}"
        elif step:
            yield f"{start} has run its jobs as far as {step}."
    for sweep in status["sweeps"]:
        cells = sweep["cells"]
        counts = ", ".join(f"{cells.count(state)} {state}" for state in sorted(set(cells)))
        remedy = "" if set(cells) <= {"finished"} else " If it is not running, repeat its command."
        yield f"The cells of {printable(sweep['name'])}: {counts}.{remedy}"


def _resuming(entries: Sequence[Json]) -> Iterator[str]:
    for entry in entries:
        if entry["resume"]:
            yield f"To resume {printable(entry['name'])}:\n  {entry['resume']}"
        elif entry["state"] == INTERRUPTED:
            yield f"To resume {printable(entry['name'])}, repeat its command, which is not on record."


def _offers(save_dir: str, unneeded: Sequence[Json], replaced: Sequence[Json]) -> Iterator[str]:
    command = spell(["status.py", "--save-dir", save_dir, "--free"])
    if unneeded:
        yield f"Nothing needs {_total(unneeded)}. This lists it, and asks before it deletes:\n  {command}"
    if replaced:
        yield f"Replaced runs hold {_total(replaced)}. Delete the folder of any that you no longer need."
