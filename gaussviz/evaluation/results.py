"""What an evaluation holds, and where it is stored."""

from functools import lru_cache

from pydantic import ValidationError

from gaussviz.attacks.outcomes import Outcome
from gaussviz.data.sets import ships
from gaussviz.models.card import Record
from gaussviz.models.derived import derived_path, find_derived
from gaussviz.storage import write_atomically

KIND = "evaluation.json"
LETTERS = "hrfw"  # one for each Outcome


class Clean(Record):
    """On all the test images."""

    count: int
    correct: int  # the most confident class is the true one, at sea or not
    rejected: int
    mean_confidence: float
    calibration_error: float  # expected, over 15 equal bins of confidence
    confident: int  # above 0.5
    confusions: list[list[int]]  # [true class][nearest class]
    centroid_distances: list[list[float]] | None
    nearest_centroid_agrees: int | None


class OutlierResult(Record):
    title: str
    count: int
    auroc: float
    aupr: float
    fpr95: float
    rejected: int
    mean_confidence: float
    confident: int  # above 0.5
    certified: int  # proven to stay outliers at L2 0.5


class Attacked(Record):
    eps: float | None  # None for no budget
    ends: str  # a letter for each image: held, rejected, fooled, or wrong from the start
    mean_confidence: float | None  # of the fooled
    confident: int  # fooled with confidence above 0.5

    @property
    def count(self) -> int:
        return len(self.ends)

    def total(self, outcome: Outcome = Outcome.FOOLED) -> int:
        return self.ends.count(LETTERS[outcome])


class Certificates(Record):
    lipschitz: float | None
    median_radius: float  # of the test images that are classified correctly
    certified: dict[str, int]  # by L2 radius: test images that are correct and proven to stay so
    # For each attacked image, both 0 if it is wrong from the start:
    radii: list[float]
    smallest_attacks: list[float | None]


class Example(Record):
    index: int
    label: int
    predicted: int
    confidence: float
    png: str  # base64; empty in the shipped results of images that may not be redistributed


class Evaluation(Record):
    weights_hash: str
    data: str
    method: str
    classes: tuple[str, ...]
    clean: Clean
    strangers: dict[str, OutlierResult]
    certificates: Certificates
    protocol: dict[str, Attacked]  # the paper's four attacks, by name
    worst: dict[str, Attacked]  # the worst case within each of their budgets
    sweeps: dict[str, list[Attacked]]  # the worst case by norm, for rising budgets
    gallery: list[Example]


def store(evaluation: Evaluation, *, shipped: bool = False) -> None:
    if shipped and not ships(evaluation.data):
        gallery = [example.model_copy(update={"png": ""}) for example in evaluation.gallery]
        evaluation = evaluation.model_copy(update={"gallery": gallery})
    path = derived_path(evaluation.weights_hash, KIND, shipped=shipped)
    write_atomically(path, evaluation.model_dump_json().encode())


@lru_cache(64)
def _parsed(content: bytes) -> Evaluation | None:
    try:
        return Evaluation.model_validate_json(content)
    except ValidationError:
        return None


def stored(weights_hash: str) -> Evaluation | None:
    """None also for a file that cannot be read: it can be computed again."""
    path = find_derived(weights_hash, KIND)
    return None if path is None else _parsed(path.read_bytes())
