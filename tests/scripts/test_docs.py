"""The manual names only pages, headings, files and flags that exist."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [*MANUAL, ROOT / "CHANGELOG.md", ROOT / "datasets/README.md", ROOT / "save/README.md"]
FLAGS_OF_OTHER_TOOLS = {"--help", "--logdir", "--nproc-per-node", "--multi_gpu", "--no-deps", "--target"}


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def text_of(*patterns):
    return "\n".join(path.read_text(encoding="utf-8") for pattern in patterns for path in ROOT.glob(pattern))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


@pytest.mark.parametrize("page", MANUAL, ids=name_of)
def test_every_flag_and_source_file_exists(page):
    text = page.read_text(encoding="utf-8")
    flags = set(re.findall(r'"(--[\w-]+)"', text_of("*.py", "benchmarks/*.py"))) | FLAGS_OF_OTHER_TOOLS
    assert set(re.findall(r"(?<![\w-])--[a-z][\w-]*", text)) - flags == set()
    files = re.findall(r"\b(?:robustqa|tests|tools|examples|benchmarks)/[\w/]+\.(?:py|toml)", text)
    assert [file for file in files if not (ROOT / file).exists()] == []


def test_the_code_points_to_pages_that_exist():
    code = text_of("*.py", "steps/*.py", "robustqa/**/*.py", "profiles/**/*.toml", "notebooks/*.ipynb", "tools/*.sh")
    pages = set(re.findall(r"docs/[\w-]+\.md", code))
    assert pages and pages <= set(map(name_of, MANUAL))
