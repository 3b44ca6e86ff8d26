"""Finding the image file that a table's cell names."""

import os
from collections import defaultdict
from functools import cached_property
from itertools import takewhile
from operator import eq
from pathlib import Path, PurePosixPath

from gaussviz.data.files import images_under, is_image_name, readable_name
from gaussviz.data.split_names import Role, role_of


class FileIndex:
    """The images under a table's folder. A cell may lack their folders and suffix, or be another machine's path."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for file in sorted(images_under(self.folder)):
            for name in (file.name, file.stem):
                found[_folded(name)].append(file)
        return found

    def matches(self, cell: str, role: Role = Role.TRAINING, label: str = "") -> list[Path]:
        """The files that fit best: by the cell's folders, then by lying in the row's split, then in its class."""
        named = PurePosixPath(cell.replace("\\", "/"))
        if is_image_name(Path(named.name)) and os.path.isfile(self.folder / named):  # noqa: PTH113 (overlong names)
            return [self.folder / named]
        wanted = [_folded(part) for part in reversed(named.parent.parts)]

        def fit(file: Path) -> tuple[int, bool, bool, bool, bool] | None:
            folders = file.relative_to(self.folder).parent.parts[::-1]
            shared = len(list(takewhile(bool, map(eq, wanted, map(_folded, folders)))))
            roles = {role_of(part) for part in folders} - {None}
            if wanted and folders and not shared and not named.is_absolute() and len(files) > 1:
                return None  # cats/1.png is missing, and dogs/1.png is another image
            if role == Role.TRAINING and not shared and roles == {Role.TEST} and label not in folders:
                return None
            return shared, role in roles, Role.TEST not in roles, label in folders, named.name in (file.name, file.stem)

        files = self._by_name.get(_folded(named.name), [])
        fits = {file: found for file in files if (found := fit(file))}
        best = max(fits.values(), default=None)
        return [file for file, found in fits.items() if found == best]


def _folded(name: str) -> str:
    return readable_name(name).casefold()
