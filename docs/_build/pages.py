"""What MkDocs adds to docs/: the pages at the repository's root, and the commands' help."""

import posixpath
import re
from pathlib import Path

import typer
from mkdocs.structure.files import File

from memgym_envs.cli import app

ROOT = Path(__file__).parents[2]
ROOT_PAGES = ("CHANGELOG.md", "CONTRIBUTING.md")
LINK = re.compile(r"(?<=\]\()[^)#:]+(?=[)#])")


def on_files(files, config):
    for name in ROOT_PAGES:
        files.append(File.generated(config, name, abs_src_path=str(ROOT / name)))


def on_page_markdown(markdown, page, **_):
    markdown = LINK.sub(lambda link: in_site(link[0], page.file.src_uri), markdown)
    if "<!-- commands -->" not in markdown:
        return markdown
    sections = help_sections(typer.main.get_command(app), "memgym")
    return markdown.replace("<!-- commands -->", "\n".join(sections))


def in_site(link, page):
    """Links are written for the repository, where the root's pages stand above docs/."""
    if page in ROOT_PAGES:
        return link.removeprefix("docs/")
    return link.removeprefix("../") if posixpath.basename(link) in ROOT_PAGES else link


def help_sections(command, name, parent=None):
    context = command.context_class(command, parent, name, terminal_width=92)
    if parent:
        yield f"{'#' * len(context.command_path.split())} {context.command_path}\n"
    yield f"```text\n{command.get_help(context)}\n```\n"
    for name in getattr(command, "commands", ()):
        yield from help_sections(command.commands[name], name, context)
