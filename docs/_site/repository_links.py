"""A MkDocs hook that keeps links to the rest of the repository working in the site.

Each file outside docs/ that a page links to becomes a page under repository/. A folder becomes one page
with all its files. MkDocs then checks these links like any others.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

DOCS = Path(__file__).resolve().parents[1]
ROOT = DOCS.parent
# Code is matched too, so that something like `tables[0](x)` is not taken for a link.
_CODE_OR_LINK = re.compile(r"(?s)```.*?```|`[^`\n]*`|(?<=\]\()(?P<path>[^)#:\s]+)(?=[#)])")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pending = [(page, DOCS / page.src_uri) for page in files.documentation_pages()]
    while pending:
        page, source = pending.pop()
        page.content_string, targets = _with_links_in_site(page.content_string, source)
        for target in targets:
            if _place_in_site(target) in files.src_uris:
                continue
            # Only the pages that `nav` names appear there.
            copy = File.generated(
                config, _place_in_site(target), content=_as_page(target), inclusion=InclusionLevel.NOT_IN_NAV
            )
            files.append(copy)
            if target.suffix == ".md":
                pending.append((copy, target))
    return files


def _with_links_in_site(text: str, source: Path) -> tuple[str, list[Path]]:
    """Return the text with links that hold in the site, and what it links to outside docs/."""
    outside = []

    def in_site(found: re.Match[str]) -> str:
        if not found["path"]:
            return found[0]
        target = (source.parent / found["path"]).resolve()
        if not (target.exists() and target.is_relative_to(ROOT)):
            # MkDocs reports this link as broken.
            return found[0]
        if not target.is_relative_to(DOCS):
            outside.append(target)
        return os.path.relpath(_place_in_site(target), Path(_place_in_site(source)).parent)

    return _CODE_OR_LINK.sub(in_site, text), outside


def _place_in_site(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return str(path.relative_to(DOCS))
    return f"repository/{str(path.relative_to(ROOT)).removesuffix('.md')}.md"


def _as_page(path: Path) -> str:
    if path.suffix == ".md":
        return path.read_text("utf-8")
    parts = [f"# `{path.relative_to(ROOT)}`"]
    for file in sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]:
        parts.append(f'````{file.suffix[1:] or "text"} title="{file.name}"\n{file.read_text("utf-8")}````')
    return "\n\n".join(parts)
