"""How each column was read in training, so that every tape is read the same way."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Schema:
    pass
