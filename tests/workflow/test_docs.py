"""The examples in the documentation run, its links lead somewhere, and its generated pages are current."""

import re
import shlex

import pytest
import yaml
from doc_pages import PAGES, ROOT, blocks_of, is_walkthrough, name_of, require_shown

from verikernels.interface import kernel_names
from verisweep import __version__, cli
from verisweep.cli import generated_docs as reference

SITE = yaml.load((ROOT / "mkdocs.yml").read_text("utf-8"), yaml.BaseLoader)


def blocks(language):
    """Those that stand alone. A model's blocks belong together, and its kernel's tests run them."""
    return [
        pytest.param(block, id=name_of(page))
        for page in PAGES
        if not (is_walkthrough(page) or re.search("tutorial|own-|functions|programs|compiled", page.name))
        for block in blocks_of(page)
        if block.language == language
    ]


@pytest.mark.parametrize("block", blocks("yaml"))
def test_studies(project, block):
    # Only the sample takes a simulation past `checked`.
    project.search(block.text + "verify_budget_s: 0" * ("kernel: devs" not in block.text))
    assert set(project["verdict"]) <= {"proved", "reproduced"}
    assert "search_converged" not in project.answers() or project["search_converged"].all()


@pytest.mark.parametrize("block", blocks("python"))
def test_python(project, block, capsys, monkeypatch):
    monkeypatch.chdir(project.root)
    code = block.text
    if path := re.search(r'"results/(\w+)/results.h5"', code):
        project.run((ROOT / "config" / "studies" / f"{path[1]}.yaml").read_text("utf-8"))
        code = code.replace(path[0], repr(str(project.folder.results)))
        capsys.readouterr()
    exec(code, {"__name__": "__main__"})
    printed = capsys.readouterr().out
    assert printed
    if block.output:
        require_shown(printed, block.output)


def test_the_commands_take_the_arguments_that_the_pages_give_them():
    shell = "".join(block.text for page in PAGES for block in blocks_of(page) if block.language == "sh")
    lines = re.findall(r"(?m)^verisweep (.*)", shell)
    assert lines
    for line in lines:
        given, further = cli._parse(cli._parser(), shlex.split(line, comments=True))
        assert not further or given.command in ("run", "doctor"), line


@pytest.mark.parametrize(("path", "text"), reference.generated().items(), ids=reference.generated())
def test_generated_files_are_current(path, text):
    assert (ROOT / path).read_text("utf-8") == text, "run `make reference`"


@pytest.mark.parametrize("name", kernel_names())
def test_each_kernel_s_page_leads_to_its_parameters(name):
    assert f"(parameters.md#{name})" in (ROOT / "docs" / f"{name}.md").read_text("utf-8")


def links_of(page):
    text = re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))
    found = re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", text)
    return [((page.parent / (path or page.name)).resolve(), anchor) for path, anchor in found]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere_in_the_repository_and_in_the_site(page):
    in_site = re.search(r"IN_SITE := (.*)", (ROOT / "Makefile").read_text("utf-8"))[1].split()
    for target, anchor in links_of(page):
        assert target.exists()
        assert any(target.is_relative_to(ROOT / path) for path in in_site), (
            "add it to IN_SITE in the Makefile"
        )
        if anchor:
            unlinked = re.sub(r"\]\([^)]*\)", "]", target.read_text("utf-8"))
            headings = re.findall(r"(?m)^#+ (.*)", unlinked)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_navigation_has_each_page_once():
    def pages_under(entry):
        if isinstance(entry, str):
            return [entry]
        return [
            page
            for one in (entry.values() if isinstance(entry, dict) else entry)
            for page in pages_under(one)
        ]

    assert sorted(pages_under(SITE["nav"])) == sorted(map(name_of, PAGES))


def test_the_index_leads_to_each_page():
    starts = ROOT / "docs" / "index.md", ROOT / "docs" / "api" / "verikernels.md"
    linked = {target for page in starts for target, _ in links_of(page)}
    assert sorted(map(name_of, {*PAGES} - linked)) == ["README.md", "docs/index.md"]


@pytest.mark.parametrize("name", kernel_names())
def test_each_kernel_has_an_api_page(name):
    assert f"::: verikernels.{name}\n" in (ROOT / "docs" / "api" / f"{name}.md").read_text("utf-8")


def test_the_citation_names_this_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == __version__
