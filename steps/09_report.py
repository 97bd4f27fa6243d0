"""Gather the results: every stage's score, the results page, and where to look next.

Cost: seconds.
"""

from __future__ import annotations

import launcher

import robustqa as rq


def gather(pipeline: rq.Pipeline) -> None:
    log, save_dir = launcher.log, pipeline.save_dir
    pipeline.run(["report.py", "--save-dir", save_dir], lines=0)
    if pipeline.flags.dry_run:
        return
    log.info(f"\n{pipeline.score_table()}")
    if pipeline.replaces_translation:
        log.info("WordNet stands in for back translation.")
    pipeline.check_up_to_date(pipeline.jobs)
    pipeline.log_test_scores()
    log.info("")
    for name in pipeline.tables("submit"):
        *_, test_csv = pipeline.leaderboard_files(name)
        pipeline.log_rules(name)
        log.info(f"Leaderboard file:  {test_csv}" if pipeline.is_for_course else f"Test answers:      {test_csv}")
    log.info(f"Results page:      {save_dir / 'report' / 'index.html'}")
    log.info(f"TensorBoard:       {rq.quoted(['tensorboard', '--logdir', save_dir])}")


if __name__ == "__main__":
    launcher.main(__doc__, then=gather)
