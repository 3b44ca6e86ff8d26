"""`gaussviz compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from gaussviz.cli.console import (
    NOT_MET,
    Device,
    Force,
    Group,
    Json,
    listening,
    out,
    print_json,
    print_table,
    printable,
    say,
    suggest,
)
from gaussviz.filesystem import claiming, write_atomically

_SHOWN = 15  # rows of each table


def compare(
    old: Annotated[str, Argument(help="The model in use: a name, or a checkpoint's path.")],
    new: Annotated[str, Argument(help="The one that may replace it.")],
    data: Annotated[Path, Option(help="A folder or table of labelled test images.")],
    margin: Annotated[
        str | None,
        Option(help="Exit with status 3 unless NEW is shown to lose no more accuracy than this, such as 2%."),
    ] = None,
    table: Annotated[Path | None, Option("--csv", help="Write every image's two verdicts to this file.")] = None,
    group: Group = None,
    force: Force = False,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Is the new model worse? List the images that it fixes and breaks, with a paired test."""
    from gaussviz.evaluation import comparison
    from gaussviz.inference.calibration import parse_share
    from gaussviz.inference.file_verdicts import to_csv
    from gaussviz.store.catalogue import load

    allowed = None if margin is None else parse_share(margin, "margin", zero=True)
    with claiming(table, force), listening() as listener:
        found = comparison.compare(load(old, device), load(new, device), data, groups=group, listener=listener)
        if table:
            records = [pair.record() for pair in found.pairs]
            write_atomically(table, to_csv(records, list(records[0])))
    shortfall = "" if allowed is None else found.shortfall(allowed)
    if as_json:
        print_json(found.to_dict() | ({} if allowed is None else {"met": not shortfall, "reason": shortfall}))
    else:
        out.print(printable(" ".join(found.sentences())), end="\n\n")
        print_table(found.class_rows()[:_SHOWN], "By class, from the one that loses most")
        for title, pairs in (("Broken", found.broken), ("Fixed", found.fixed)):
            if pairs:
                more = f": the first {_SHOWN} of {len(pairs):,}" if pairs[_SHOWN:] else ""
                print_table((pair.row() for pair in pairs[:_SHOWN]), f"\n{title}{more}")
    if allowed is not None:
        say(
            f"No worse than {old} within {100 * allowed:g} points is {f'NOT met: {shortfall}' if shortfall else 'met'}."
        )
    elif not as_json:
        suggest("compare", old, new, "--data", data, "--margin", "2%", to="fail a release that loses over 2 points")
    raise Exit(NOT_MET if shortfall else 0)
