"""A proof's arithmetic in words, with places left for the names that only the program knows."""

import re
from dataclasses import dataclass

from knowclust.backends.answer import Refutation
from knowclust.support.arrays import Ints

_PLACE = re.compile(r"\[([^|]*)\|([^]]*)]")


@dataclass(frozen=True, eq=False)
class Argument(Refutation):
    template: str = ""  # The words with their places.

    @classmethod
    def of(cls, statements: frozenset[int] | None, rows: Ints, kind: str, template: str) -> "Argument":
        return cls(statements, rows, kind, _PLACE.sub(r"\1", template), template)

    def naming(self, **names: str | None) -> str:
        """The words with each name that is known in the first place left for it."""
        unused = {f"{{{key}}}": name for key, name in names.items() if name is not None}

        def fill(place: re.Match[str]) -> str:
            key = next((key for key in unused if key in place[2]), None)
            return place[1] if key is None else place[2].replace(key, unused.pop(key))

        return _PLACE.sub(fill, self.template)


def either(plain: str, named: str) -> str:
    """A place. `named` holds `{what}`, the set or column that is counted, or `{row}`, the proof's one row."""
    return f"[{plain}|{named}]"


ONE_ROW = either("one row", "{row}")
