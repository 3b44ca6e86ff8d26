"""`gaussviz explore`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from gaussviz.cli.console import (
    NOT_MET,
    Device,
    Force,
    Json,
    ModelArgument,
    listening,
    out,
    print_json,
    printable,
    suggest,
)

_NAMED = 3  # files of a group


def explore(
    model: ModelArgument,
    data: Annotated[Path, Option(help="The new images: a folder of any layout, or a table. Labels are not needed.")],
    report: Annotated[Path | None, Option(help="Write an HTML file with each group's pictures.")] = None,
    csv: Annotated[Path | None, Option(help="Write each group's files to this CSV file.")] = None,
    fail_on_drift: Annotated[bool, Option("--fail-on-drift", help="Exit with status 3 if they differ.")] = False,
    force: Force = False,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Say whether new images differ from those that a model knows, and find the groups of them that are new."""
    from gaussviz.exploration import explore as exploring
    from gaussviz.filesystem import claiming, write_atomically
    from gaussviz.formats import listed
    from gaussviz.reporting.exploration import exploration_report
    from gaussviz.store.catalogue import load

    with claiming(report, force), claiming(csv, force), listening() as listener:
        found = exploring.explore(load(model, device), data, listener)
        if report:
            write_atomically(report, exploration_report(model, found).encode(errors="replace"))
        if csv:
            write_atomically(csv, found.to_csv())
    if as_json:
        print_json(found.to_dict())
    else:
        lines = [found.headline, *found.details, *found.notes]
        for number, group in enumerate(found.groups, 1):
            lines += ["", f"Group {number}: {group.title}. {group.sentence}", f"  {listed(group.files, _NAMED)}"]
        for line in lines:
            out.print(printable(line), soft_wrap=True)
        if new := next((number for number, group in enumerate(found.groups, 1) if group.is_new), None):
            purpose = f"make a class of group {new}, once you have copied its files into a folder"
            suggest("add-class", model, "--data", "FOLDER", "--label", "NAME", to=purpose)
        elif found.groups and not report:
            suggest("explore", model, "--data", data, "--report", "new.html", to="see the groups' pictures")
    if fail_on_drift and found.drifted:
        raise Exit(NOT_MET)
