"""How long work tells what it is doing."""

import logging


class Listener:
    """This one logs notes as warnings, and ignores the rest."""

    def stage(self, title: str, done: float) -> None:
        """`done` is a share of the work that the title names, from 0 to 1."""

    def note(self, text: str) -> None:
        """One sentence that the user should see, such as that a file was skipped."""
        logging.getLogger("gaussviz").warning("%s", text)


class _Deaf(Listener):
    def note(self, text: str) -> None:
        pass


QUIET, SILENT = Listener(), _Deaf()
