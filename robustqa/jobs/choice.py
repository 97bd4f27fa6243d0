"""What step 8 says about the system that it has chosen: its weights, and any other system that scored higher."""

import logging
from collections.abc import Mapping
from pathlib import Path

from robustqa.jobs.job import Cell, Job
from robustqa.jobs.runner import Progress
from robustqa.jobs.summary import paired_f1s
from robustqa.results.evaluation_files import parse_header
from robustqa.results.intervals import Ratios, bootstrap, paired_gain

log = logging.getLogger(__name__)


def log_weights(evaluation: Path) -> None:
    system = parse_header(evaluation).system
    names, settings = [Path(source["name"]).name for source in system.sources], system.settings
    for dataset, shares in settings.get("weights_by_dataset", {"weights": settings.get("weights")}).items():
        if shares:
            team = (f"{share:.2f} {name}" for name, share in zip(names, shares, strict=True) if share)
            log.info(f"  {dataset}: {' + '.join(team)}")


def log_rival(chosen: str, cells: Mapping[str, Cell], progress: Progress) -> list[str]:
    """Name the best system that is ahead beyond noise, or else the best that is ahead at all. Give its rows."""
    folders = {name: folder for name, cell in cells.items() if (folder := progress.evaluation_of(cell))}
    headers = {name: parse_header(folder) for name, folder in folders.items()}
    ours = headers[chosen]
    if not ours.shown:
        return []
    if lacking := [name for name in cells if name not in folders]:
        log.info(f"Not compared, because they are out of date or have not run: {', '.join(lacking)}.")
    systems: dict[object, list[str]] = {}
    for name, header in headers.items():
        is_alike = (header.questions, header.decoding.decoder) == (ours.questions, ours.decoding.decoder)
        if is_alike and header.shown and (header.held_out or not header.trained_on):
            systems.setdefault(_apart_from_seed(cells[name].job), []).append(name)

    ahead = []
    for names in systems.values():
        after, before, examples = paired_f1s([folders[name] for name in names], [folders[chosen]])
        if after.mean() > before.mean() + 1e-9:
            passages = [(item.dataset, item.context) for item in examples]
            (gain,) = bootstrap([Ratios.mean_of(after - before)], passages)
            ahead.append((gain.overall.low > 0, after.mean(), names, paired_gain(after, before, examples)))
    if not ahead:
        log.info("No other system has a higher F1 on dev.")
        return []
    is_clear, f1, names, lead = max(ahead, key=lambda rival: rival[:2])
    who = f"`{names[0]}`" if len(names) == 1 else f"The mean of the seeds {', '.join(names)}"
    verdict = "scored clearly higher on dev" if is_clear else "is ahead on dev, but that may be noise"
    caveat = " It is transductive." if headers[names[0]].system.transductive else ""
    log.info(f"{who} {verdict}: F1 {f1:.2f}, a gain of {lead}.{caveat}")
    return names


def _apart_from_seed(job: Job) -> object:
    """What the seeds of one recipe have in common. They are one system, or the luckiest would stand out."""
    maker = job.home or job
    if maker.script not in ("train", "adapt"):
        return job
    flags = {flag: value for flag, value in maker.flags.items() if flag != "seed"}
    return maker.script, str({flag: value.key if isinstance(value, Job) else value for flag, value in flags.items()})
