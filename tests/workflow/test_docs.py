"""The examples in the documentation run, its links lead somewhere, and its generated pages are current."""

import re
from pathlib import Path

import pytest
import yaml

from verikernels.interface import kernel_names
from verisweep import __version__
from verisweep.cli import generated_docs as reference

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    *(
        page
        for page in sorted(ROOT.glob("docs/*.md"))
        if not re.search("tutorial|own-|functions|compiled", page.name)
    ),
]
"""A tutorial's blocks belong together, and its kernel's tests run them."""


def blocks(language):
    found = [
        (page.name, code)
        for page in PAGES
        for code in re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text("utf-8"))
    ]
    return [pytest.param(code, id=name) for name, code in found]


@pytest.mark.parametrize("text", blocks("yaml"))
def test_studies(project, text):
    # Only the sample takes a simulation past `checked`.
    project.search(text + "verify_budget_s: 0" * ("kernel: devs" not in text))
    assert set(project["verdict"]) <= {"proved", "reproduced"}
    assert "search_converged" not in project.answers() or project["search_converged"].all()


@pytest.mark.parametrize("code", blocks("python"))
def test_python(project, code, capsys, monkeypatch):
    monkeypatch.chdir(project.root)
    if path := re.search(r'"results/(\w+)/results.h5"', code):
        project.run((ROOT / "config" / "studies" / f"{path[1]}.yaml").read_text("utf-8"))
        code = code.replace(path[0], repr(str(project.folder.results)))
        capsys.readouterr()
    exec(code, {})
    assert capsys.readouterr().out


@pytest.mark.parametrize(("path", "text"), reference.generated().items(), ids=reference.generated())
def test_generated_files_are_current(path, text):
    assert (ROOT / path).read_text("utf-8") == text, "run `make reference`"


@pytest.mark.parametrize("name", kernel_names())
def test_each_kernel_s_page_leads_to_its_parameters(name):
    assert f"(parameters.md#{name})" in (ROOT / "docs" / f"{name}.md").read_text("utf-8")


@pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", ROOT / "config/README.md", *sorted(ROOT.glob("docs/*.md"))],
    ids=lambda p: p.name,
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            unlinked = re.sub(r"\]\([^)]*\)", "]", target.read_text("utf-8"))
            headings = re.findall(r"(?m)^#+ (.*)", unlinked)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_citation_names_this_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == __version__
