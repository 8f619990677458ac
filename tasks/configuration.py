"""Finds the settings that a command runs with."""

from pathlib import Path
from typing import Any

from loanwood.errors import InputError
from loanwood.settings import Settings, usable_name
from loanwood.settings.section import read_toml
from loanwood.workspace import Workspace

EXAMPLE = "example"


def saved_settings(workspace: Workspace) -> Settings | None:
    """The workspace's loanwood.toml, if it has one."""
    if not workspace.settings_file.exists():
        return None
    settings = Settings.checked(read_toml(workspace.settings_file), workspace.settings_file.name)
    loans = settings.source.loans
    if "name" not in settings.model_fields_set and loans and not settings.source.url_env:
        return settings.changed(name=usable_name(Path(loans).stem))
    return settings


def load_settings(
    workspace: Workspace, file: Path | None = None, flags: dict[str, Any] | None = None, example: bool = True
) -> Settings:
    """The saved settings, pointed at `file` if one is given, with `flags` laid over them.

    With neither settings nor a file this gives the built-in example, if `example` allows it.
    """
    settings = saved_settings(workspace)
    if file is not None:
        settings = _for_file(settings or Settings(), file)
    elif settings is None and example:
        from loanwood.tasks.example import example_settings

        settings = example_settings(workspace)
    elif settings is None:
        raise InputError(f"{workspace.root} has no loanwood.toml. Write one with `loanwood init FILE`.")
    return settings.changed(**flags or {})


def _for_file(settings: Settings, file: Path) -> Settings:
    if not file.is_file():
        raise InputError(f"{file}: {'a folder, not a file' if file.is_dir() else 'no such file'}. Check the path.")
    if settings.source.history and settings.source.url_env:
        raise InputError(
            f"loanwood.toml describes a loan book in a database, and {file.name} is a file. "
            "Leave the file out, or give it a workspace of its own with --workspace."
        )
    named = "name" in settings.model_fields_set
    return settings.changed(
        name=settings.name if named else usable_name(file.stem), source={"loans": str(file.resolve()), "url_env": None}
    )
