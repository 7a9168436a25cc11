"""Writes the Python reference and the command reference into a folder, from docstrings and signatures.

Usage: python scripts/reference.py FOLDER
"""

import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from typer.main import get_command

import svmd
import svmd_solver
from svmd._keywords import HEADING, keywords_of
from svmd_cli.commands import operating  # noqa: F401  It adds its commands.
from svmd_cli.help import Entry
from svmd_cli.main import app

Blocks = Iterator[str]  # Of Markdown, to be joined by empty lines.

NOTICE = "<!-- Made by `make docs`. To change this page, edit the code that it describes. -->"
WIDTH = 100  # Of a signature that is kept on one line.
NUMPYDOC_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
FIELD = re.compile(r"(\w+(?:, \w+)*): (.*)")


def fenced(code: str, language: str = "python") -> str:
    return f"```{language}\n{code}\n```"


def table(head: list[str], rows: list[list[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in [head, *rows]]
    lines.insert(1, "|" + "---|" * len(head))
    return "\n".join(lines)


def items(text: str) -> list[str]:
    """Each line that is not indented, with the indented lines that follow it."""
    return re.split(r"\n+(?=\S)", text.strip())


def one_line(text: str) -> str:
    return " ".join(text.split())


def paragraphs(text: str) -> Blocks:
    """Prose, examples, and lists of `name: meaning`."""
    for paragraph in filter(None, text.strip().split("\n\n")):
        if paragraph.startswith(("Example:\n", "Attributes:\n")):
            paragraph = textwrap.dedent(paragraph.partition("\n")[2])
        if paragraph.startswith(">>>"):
            yield fenced(paragraph, "pycon")
        elif all(fields := [FIELD.fullmatch(one_line(item)) for item in items(paragraph)]):
            yield "\n".join(f"- `{field[1]}`: {field[2]}" for field in fields if field)
        else:
            yield paragraph


def docstring(thing: Any) -> Blocks:
    """In the SDK's style, or in numpydoc's."""
    text = inspect.cleandoc(thing.__doc__ or "").partition(f"\n{HEADING}\n")[0]
    text = re.sub(r":\w+:`~?", "`", text).replace("``", "`")
    summary, *sections = NUMPYDOC_HEADING.split(text)
    yield from paragraphs(summary)
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        yield f"**{title}**"
        if title in ("Parameters", "Attributes", "Returns", "Raises", "See Also"):
            entries = [item.partition("\n") for item in items(body)]
            yield "\n".join(f"- `{term}` {one_line(meaning)}".rstrip() for term, _, meaning in entries)
        else:
            yield from paragraphs(body)


def signature(function: Any, name: str) -> str:
    """As the source has it, which keeps the names of type aliases, but without `self`."""
    (node,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    assert isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    node.args.args = node.args.args[1:]
    listed = re.sub(r"(?<=[\w\]])=", " = ", ast.unparse(node.args))
    result = "" if node.returns is None or node.name == "__init__" else f" -> {ast.unparse(node.returns)}"
    if len(name + listed + result) > WIDTH:
        parameters = re.split(r", (?![^\[]*\])", listed)
        listed = "\n" + "".join(f"    {parameter},\n" for parameter in parameters)
    return fenced(f"{name}({listed}){result}")


def methods(owner: type) -> Blocks:
    for name, method in vars(owner).items():
        if inspect.isfunction(method) and not name.startswith("_"):
            yield f"### `{owner.__name__}.{name}`"
            yield signature(method, name)
            yield from docstring(method)
            if hasattr(method, "__signature__"):
                yield "It takes these [keywords](#keywords)."


def type_name(annotation: Any) -> str:
    text = annotation.__name__ if type(annotation) is type else str(annotation)
    text = re.sub(r"(typing|collections\.abc|svmd\.options)\.", "", text)
    text = re.sub(r"^Optional\[(.*)\]$", r"\1 | None", text)
    if text.startswith("Union["):  # Python before 3.14 spells some unions so.
        return " | ".join("None" if part is type(None) else type_name(part) for part in annotation.__args__)
    return text


def keywords() -> Blocks:
    yield "## Keywords"
    yield "A keyword that is left out takes its default. [Options](options.md) says more about the model's."
    listed: set[str] = set()
    groups = {
        "`ModelOptions`: the model, for all four methods that train": svmd.ModelOptions,
        "`SearchOptions`: the search, for `tune` and `cross_validate`": svmd.SearchOptions,
        "The data and the job, for all four; `search` is for `train` and `submit` only": svmd.TrainOptions,
    }
    for title, options in groups.items():
        new = [one for one in keywords_of(options) if one.name not in listed]
        listed.update(one.name for one in new)
        yield f"**{title}**"
        rows = [[f"`{one.name}`", f"`{type_name(one.annotation)}`", one.meaning] for one in new]
        yield table(["Keyword", "Type", "Meaning"], rows)


def classes(module: Any) -> list[type]:
    return [getattr(module, name) for name in module.__all__ if isinstance(getattr(module, name), type)]


def results() -> Blocks:
    yield "## Results"
    for result in classes(svmd):
        if result.__module__.startswith("svmd_results."):
            yield f"### `{result.__name__}`"
            yield from docstring(result)
            properties = {name: one for name, one in vars(result).items() if isinstance(one, property)}
            yield from (f"`{name}`: {one.__doc__}" for name, one in properties.items())


def errors() -> Blocks:
    yield "## Errors"
    kinds = [one for one in classes(svmd) if issubclass(one, svmd.SvmdError)]
    rows = []
    for kind in sorted(kinds, key=lambda one: one is not svmd.SvmdError):
        bases = ", ".join(f"`{base.__name__}`" for base in kind.__bases__)
        rows.append([f"`{kind.__name__}`", bases, one_line(kind.__doc__ or "")])
    yield table(["Error", "Is a", "Meaning"], rows)


def python_reference() -> Blocks:
    yield "# Python reference"
    yield (
        "`svmd` has [clients](#clients), [jobs](#jobs), their [keywords](#keywords), [results](#results) and\n"
        "[errors](#errors). The [SDK guide](sdk.md) shows them at work, and defines the `X` and `y` of these examples."
    )
    yield "## Clients"
    yield from docstring(svmd.Client)
    yield signature(svmd.Client.__init__, "Client")
    yield from docstring(svmd.Client.__init__)
    yield from methods(svmd.Client)
    for other in (svmd.AsyncClient, svmd.TLS):
        yield f"### `{other.__name__}`"
        yield from docstring(other)
    yield "## Jobs"
    yield from docstring(svmd.Job)
    yield "`AsyncJob` has the same methods, awaited."
    yield from methods(svmd.Job)
    yield from keywords()
    yield from results()
    yield from errors()


def estimator_reference() -> Blocks:
    yield "# Estimator reference"
    yield "`svmd_solver` has scikit-learn estimators that run in your own process, with no server."
    for estimator in classes(svmd_solver):
        if hasattr(estimator, "fit"):
            yield f"## `{estimator.__name__}`"
            yield signature(estimator.__init__, estimator.__name__)
            yield from docstring(estimator)


def entry_table(title: str, entries: list[Entry]) -> str:
    return table([title, "Meaning"], [[f"`{entry.term}`", entry.meaning] for entry in entries])


def command_reference() -> Blocks:
    group: Any = get_command(app)
    yield "# Command reference"
    yield "`svmd COMMAND --help` prints the same. `svmd --version` prints the version."
    yield "[Files](files.md) describes the data files and the exit codes."
    names = []
    for title, entries in group.sections().items():
        yield table([title, "Does"], [[f"[`{one.term}`](#svmd-{one.term})", one.meaning] for one in entries])
        names += [one.term for one in entries]
    shared = {}
    for name in names:
        command = group.commands[name]
        yield f"## svmd {name}"
        yield command.help
        yield fenced(" ".join(["svmd", name, *command.usage()]), "text")
        links = []
        for title, entries in command.sections().items():
            if title in ("Arguments", "Options"):
                yield entry_table(title, entries)
            else:
                shared[title] = entries
                links.append(f"[{title.lower()}](#{title.lower()}-flags)")
        if links:
            yield f"It takes these shared flags: {', '.join(links)}."
        yield f"Example: `{command.epilog.removeprefix('Example: ')}`"
    for title, entries in shared.items():
        yield f"## {title} flags"
        yield entry_table("Flag", entries)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    pages = {"python.md": python_reference(), "estimators.md": estimator_reference(), "command.md": command_reference()}
    for name, blocks in pages.items():
        (folder / name).write_text("\n\n".join([NOTICE, *blocks]) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
