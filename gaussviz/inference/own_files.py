"""The files that a model was made from, read again as one collection with the model's own classes."""

from contextlib import suppress
from dataclasses import replace

from gaussviz.data.images import NO_CLASS
from gaussviz.data.sources import open_source, with_groups
from gaussviz.data.sources.folders import FolderScan
from gaussviz.data.sources.layout import Role
from gaussviz.errors import InputError
from gaussviz.inference.user_images import known_outputs
from gaussviz.listener import SILENT
from gaussviz.models.card import Card
from gaussviz.store.origins import Origin


def _scan(card: Card, origin: Origin, added_as: Role) -> FolderScan:
    """Without any class that the folder has gained since."""
    scan = open_source(with_groups(origin.path, origin.group_setting), SILENT, labelled=origin.label is None)
    assert isinstance(scan, FolderScan)
    if origin.added:
        scan = replace(scan, items=[item._replace(role=added_as) for item in scan.items])
    if origin.label is not None:
        return replace(scan, items=[item._replace(label=card.classes.index(origin.label)) for item in scan.items])
    if card.model_labelled:
        return replace(scan, classes=())
    outputs = known_outputs(card, scan, SILENT).tolist() if scan.classes else [NO_CLASS]
    labelled = (item._replace(label=outputs[item.label]) for item in scan.items)
    return replace(scan, items=[item for item in labelled if item.label != NO_CLASS])


def own_files(card: Card, origins: list[Origin], *, for_testing: bool = False) -> FolderScan | None:
    """None if none of these origins can be read. The first one's names are relative to it, and the others' are whole.

    for_testing: where the first has splits, an added class's files join its last one.
    """
    scans = list[FolderScan]()
    for origin in origins:
        role = max(item.role for item in scans[0].items) if scans and for_testing else Role.TRAINING
        with suppress(InputError):  # it is gone, or holds other things now
            scans += [scan] if (scan := _scan(card, origin, role)).items else []
    if not scans or card.model_labelled:
        return scans[0] if scans and not origins[0].added else None
    items = list({item.path: item for scan in scans for item in scan.items}.values())
    filled = {card.classes[item.label] for item in items}
    return replace(scans[0], classes=card.classes, items=items, empty=frozenset(card.classes) - filled)
