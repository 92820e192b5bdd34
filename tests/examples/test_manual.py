import os
import re
from pathlib import Path

import pytest

from examples.manual import Reader, without_times

ROOT = Path(__file__).parents[2]
RUNNABLE = [
    "README.md",
    *(f"docs/{name}.md" for name in ("tutorial", "jobs", "planning", "workers", "checks")),
    *sorted(f"docs/howto/{page.name}" for page in ROOT.glob("docs/howto/*.md")),
]


@pytest.mark.parametrize("name", RUNNABLE)
def test_each_example_prints_what_the_page_shows(project, request, name):
    page, variables = (ROOT / name).read_text(encoding="utf-8"), {}
    if "import OpenAI" in page:
        variables = {"OPENAI_BASE_URL": request.getfixturevalue("account").url, "OPENAI_API_KEY": "sk-test"}

    examples = list(Reader(project, **variables).follow(page))

    assert any(shown for _, shown, _ in examples)
    for code, shown, printed in examples:
        assert without_times(printed) == without_times(shown), code


def test_mypy_follows_the_types_through_a_users_pipeline_and_finds_its_mistakes(project):
    """No other package shows in these signatures, and reading them all would take far longer."""
    sources = os.pathsep.join(str(ROOT / folder) for folder in (".", "client", "estimator"))
    flags = ["--strict", "--follow-imports=silent", "--no-site-packages", f"--cache-dir={os.devnull}"]
    project.write("job.py", Path(__file__).with_name("typed_pipeline.py").read_text())

    checked = project.run("-m", "mypy", *flags, "job.py", env={"MYPYPATH": sources}, status=None)

    assert checked.stdout.startswith("Success"), checked.stdout


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    pages = [page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md")]

    assert [page for page in pages if f"]({page})" not in readme] == []


def test_every_link_in_the_manual_leads_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    links = [
        (page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())
    ]

    def is_broken(page, link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not (anchor and target.exists()):
            return not target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
        return anchor not in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]

    assert len(links) > 20
    assert [(page.name, link) for page, link in links if is_broken(page, link)] == []
