"""The sections of `./run.sh --help` that describe the recipe: its stages, corpus layouts and systems."""

import ast
import itertools
import re
import shutil
import textwrap
from collections.abc import Collection
from pathlib import Path

from lidrec.systems.registry import SYSTEM_SPECS

_STAGE_PATTERN = re.compile(
    r'^[^#\n]*?(?:uses (?P<systems>[\w ]+) && )?\bstage (?P<number>\d+) "(?P<title>[^"]*)"', re.MULTILINE
)
_MIN_LINE_WIDTH = 40


def list_layout_scripts(recipe_dir: Path) -> dict[str, Path]:
    """Return local/prepare_NAME.py by NAME, which is a value of --corpus."""
    paths = sorted(recipe_dir.glob("local/prepare_*.py"))
    return {path.stem.removeprefix("prepare_"): path for path in paths}


def _format_definitions(definitions: Collection[tuple[str, str]]) -> str:
    name_width = max((len(name) for name, _ in definitions), default=0) + 2
    line_width = max(shutil.get_terminal_size().columns - 4, _MIN_LINE_WIDTH)
    return "\n".join(
        textwrap.fill(name.ljust(name_width) + text, line_width, subsequent_indent=" " * name_width)
        for name, text in definitions
    )


def format_header_comment(script_text: str) -> str:
    """Return the comment that follows a shell script's shebang line."""
    lines = itertools.takewhile(
        lambda line: line.startswith("#") and not line.startswith("# shellcheck"),
        script_text.splitlines()[1:],
    )
    return "\n".join(line[2:] for line in lines)


def format_stages(script_text: str) -> str:
    """List the `stage NUMBER "TITLE"` calls in run.sh, with the systems that each one is for."""
    titles = []
    for match in _STAGE_PATTERN.finditer(script_text):
        systems = f" ({', '.join(match['systems'].split())})" if match["systems"] else ""
        titles.append((match["number"], match["title"] + systems))
    return _format_definitions(titles)


def _read_summary(script: Path) -> str:
    try:
        docstring = ast.get_docstring(ast.parse(script.read_bytes())) or ""
    except SyntaxError:  # reported when the layout is used
        return ""
    return docstring.partition("\n")[0]


def format_layouts(recipe_dir: Path) -> str:
    scripts = list_layout_scripts(recipe_dir)
    return _format_definitions([(name, _read_summary(script)) for name, script in scripts.items()])


def format_systems() -> str:
    return _format_definitions([(spec.name, spec.description) for spec in SYSTEM_SPECS])
