from pathlib import Path

from robustqa.results.runs import manifest_if_readable, numbered_runs


def latest_finished(save_dir: Path, name: str) -> Path | None:
    times = {folder: manifest_if_readable(folder).get("finished") for folder in numbered_runs(save_dir, name).values()}
    return max((folder for folder in times if times[folder]), key=lambda folder: str(times[folder]), default=None)
