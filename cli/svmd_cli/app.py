"""The Typer application, in which the modules of `commands` register their commands."""

from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

type CommandFunction = Callable[..., Any]
type HelpSections = dict[str, list[tuple[str, str]]]  # The (term, description) rows under each title.

# In the order in which a new user needs them. The help lists the other commands alphabetically.
_COMMON_COMMANDS = ("demo", "serve", "train", "predict", "evaluate", "models", "describe", "promote", "rollback")


# Typer renders the help, and these two classes only divide it into sections. Typer does that itself only in its Rich
# mode, which always shows arguments as `{name}` and `<str>`, and draws boxes around usage errors, even in a pipe.
def _write_sections(formatter: Any, sections: HelpSections) -> None:
    for title, rows in sections.items():
        with formatter.section(title):
            formatter.write_dl(rows)


class _SectionedCommand(TyperCommand):
    """A command whose help lists its arguments, its own flags, and then each group of shared flags."""

    def get_usage_pieces(self) -> list[str]:
        arguments = [parameter for parameter in self.params if parameter.param_type_name == "argument"]
        names = [f"{argument.name}" if argument.required else f"[{argument.name}]" for argument in arguments]
        return [*map(str.upper, names), "[OPTIONS]"]

    def get_sections(self) -> HelpSections:
        sections: HelpSections = {}
        parameter: Any
        for parameter in self.params:
            if parameter.param_type_name == "argument":
                title, row = "Arguments", (parameter.name.upper(), parameter.help)
            else:
                title, row = parameter.rich_help_panel or "Options", parameter.get_help_record(typer.Context(self))
            sections.setdefault(title, []).append(row)
        return sections

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return self.get_usage_pieces()

    def format_options(self, ctx: Any, formatter: Any) -> None:
        _write_sections(formatter, self.get_sections())


class _SectionedGroup(TyperGroup):
    """The top-level command, whose help lists the common commands first."""

    def get_sections(self) -> HelpSections:
        rows = {name: (name, str(command.help).partition("\n")[0]) for name, command in sorted(self.commands.items())}
        common_rows = [rows.pop(name) for name in _COMMON_COMMANDS if name in rows]
        return {"Common commands": common_rows, "Other commands": list(rows.values())}

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        _write_sections(formatter, self.get_sections())


app = typer.Typer(
    cls=_SectionedGroup,
    help="Train, store and serve support vector machines.",
    epilog="Start with `svmd demo`. Each command has its own --help, with an example.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def register_command(name: str, example: str) -> Callable[[CommandFunction], CommandFunction]:
    """Register a function as the command `name`. Its docstring, its parameters and `example` form the help."""
    return app.command(name, cls=_SectionedCommand, epilog=f"Example: {example}")


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version  # Slow to import.

        print(f"svmd {version('svmd')}")
        raise typer.Exit


@app.callback()
def _add_global_flags(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    pass
