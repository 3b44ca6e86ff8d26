"""Telling the name of a split, such as seg_train or TestSet, from that of a class, such as test_tube."""

import re
from enum import IntEnum
from typing import NamedTuple


class Role(IntEnum):
    TRAINING = 0
    VALIDATION = 1
    TEST = 2


_WORDS: dict[str, Role | None] = {
    **dict.fromkeys(("train", "training", "trainval", "trn"), Role.TRAINING),
    **dict.fromkeys(("val", "valid", "validate", "validating", "validation", "dev"), Role.VALIDATION),
    **dict.fromkeys(("eval", "evaluation"), Role.VALIDATION),
    **dict.fromkeys(("test", "tests", "testing", "tst", "holdout", "heldout"), Role.TEST),
    **dict.fromkeys(("pred", "predict", "prediction", "predictions", "inference", "unlabeled", "unlabelled"), None),
}
_FILLER = r"(?:data|set|split|image|img|pic|picture|photo|file|folder|dir|sample|example|label|v)s?"
_WORD = re.compile(rf"(?:{_FILLER})*({'|'.join(_WORDS)})(?:{_FILLER})*")


class SplitName(NamedTuple):
    role: Role | None  # None for images that are only to be predicted
    rest: tuple[str, ...]  # the words that say something else: seg in seg_train, and tube in test_tube


def split_name(name: str) -> SplitName | None:
    """None unless the name has one word for a split."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    matches = [_WORD.fullmatch(word) for word in words]
    roles = {_WORDS[match[1]] for match in matches if match}
    if len(roles) != 1:
        return None
    others = (word for word, match in zip(words, matches, strict=True) if not match)
    return SplitName(roles.pop(), tuple(word for word in others if not re.fullmatch(f"(?:{_FILLER})+", word)))


def glued_split_name(name: str) -> SplitName | None:
    """As in mytrain. So many words hold one of these by chance that it counts only beside a partner, such as mytest."""
    found = re.fullmatch(r"(.*?)(training|train|testing|test|validation|valid|val)(.*)", name.lower())
    return SplitName(_WORDS[found[2]], (found[1], found[3])) if found else None


def role_of(name: str) -> Role | None:
    found = split_name(name)
    return found.role if found else None
