"""The failures that a user can mend. Each message says what, where and what to do."""

from collections.abc import Iterable
from difflib import get_close_matches


class LoanwoodError(ValueError):
    """`cells` lists the values from loans that the message quotes, so that they can be kept out of shared logs."""

    exit_code = 2

    def __init__(self, message: str, cells: Iterable[object] = ()) -> None:
        super().__init__(message)
        self.cells = [str(cell) for cell in cells]

    def redacted(self) -> str:
        """The message without the cells that it quotes."""
        message = str(self)
        for cell in self.cells:
            message = message.replace(f'"{cell}"', '"..."')
        return message


class InputError(LoanwoodError):
    """Bad input or usage."""


class CheckFailed(LoanwoodError):
    """The input was understood, and a check found it unfit to use."""

    exit_code = 1


def suggest(wrong: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists the names when none is near."""
    names = {name.casefold(): name for name in known}
    if nearest := get_close_matches(wrong.casefold(), names, n=1):
        return f'Did you mean "{names[nearest[0]]}"?'
    shown = ", ".join(list(names.values())[:25])
    return f"Choose from: {shown}{', ...' if len(names) > 25 else '.'}"
