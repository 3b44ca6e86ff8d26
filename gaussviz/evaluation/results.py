"""What an evaluation holds. docs/evaluation.md describes each field."""

from collections.abc import Sequence
from statistics import median
from typing import Any

from pydantic import computed_field, model_validator

from gaussviz.attacks.outcomes import Outcome
from gaussviz.models.card import Record
from gaussviz.reporting.formats import interval

_BULKY = ("outcomes", "radii", "smallest_attacks", "png")  # stored, but left out of `to_dict`


class Share(Record):
    count: int
    total: int

    @computed_field  # type: ignore[prop-decorator]
    @property
    def share(self) -> float:
        return self.count / self.total

    @computed_field  # type: ignore[prop-decorator]
    @property
    def interval(self) -> tuple[float, float]:
        """95%, Wilson's."""
        return interval(self.count, self.total)

    @classmethod
    def of(cls, flags: Any) -> "Share":
        """Of a boolean tensor."""
        return cls(count=int(flags.sum()), total=len(flags))


class Example(Record):
    """A test image, perhaps attacked or damaged, that a wrong class accepts."""

    index: int
    file: str | None = None  # its name, where it is a user's
    label: int
    predicted: int
    confidence: float
    png: str  # base64; empty in the shipped results of images that may not be redistributed


class ClassMatrices(Record):
    """For all the classes or, where that would be unreadable, for those of the pairs that are confused most."""

    classes: list[int]
    confusions: list[list[int]]  # [true class][nearest class]
    centroid_distances: list[list[float]] | None


class AccuracyResult(Record):
    """On all the test images. Where they have no labels, or only the model's own, whatever needs labels is None."""

    correct: Share | None  # the most confident class is the true one, at sea or not
    rejected: Share
    confident: Share  # above 0.5
    mean_confidence: float
    calibration_error: float | None  # expected, over 15 equal bins of confidence
    probability_calibration_error: float | None = None  # the same for an adopted network's own probabilities
    correct_if_accepted: Share | None = None  # of the images that are not rejected
    matrices: ClassMatrices | None
    nearest_centroid_agrees: int | None
    mistakes: list[Example] = []


class Ranking(Record):
    """How well a score ranks strange images above familiar ones."""

    auroc: float
    aupr: float
    fpr95: float


class OutlierResult(Ranking):
    title: str
    rejected: Share
    confident: Share  # above 0.5
    mean_confidence: float
    certified: Share  # proven to stay outliers at L2 0.5


class DetectorsResult(Record):
    title: str  # of the strange images
    scores: dict[str, Ranking]  # by detector


class Tally(Record):
    """How some images end. The four shares add up to 1."""

    held: Share
    rejected: Share
    fooled: Share
    wrong: Share  # from the start

    @classmethod
    def of(cls, outcomes: Sequence[int]) -> "Tally":
        return cls(**{end.name.lower(): Share(count=outcomes.count(end), total=len(outcomes)) for end in Outcome})


class AttackResult(Tally):
    title: str
    norm: str | None  # None without a budget
    eps: float | None
    outcomes: list[int]  # an Outcome for each image
    mean_confidence: float | None  # of the fooled
    confident: int  # fooled with confidence above 0.5
    examples: list[Example] = []

    @model_validator(mode="before")
    @classmethod
    def _tallied(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return fields | dict(Tally.of(fields["outcomes"]))

    def with_outcomes(self, outcomes: Sequence[int]) -> "AttackResult":
        return self.model_validate(dict(self) | {"outcomes": outcomes})


class DamageResult(Record):
    title: str
    severities: list[Tally]  # from 1
    examples: list[Example]  # at the middle severity


def _median(values: Sequence[float]) -> float | None:
    return median(values) if values else None


class CertificatesResult(Record):
    lipschitz: float | None
    median_radius: float  # of the test images that are classified correctly
    certified: dict[str, Share]  # by L2 radius: test images that are correct and proven to stay so
    # For each attacked image, both 0 if it is wrong from the start:
    radii: list[float]
    smallest_attacks: list[float | None]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def median_smallest_attack(self) -> float | None:
        return _median([size for size in self.smallest_attacks if size])

    @computed_field  # type: ignore[prop-decorator]
    @property
    def median_attack_over_radius(self) -> float | None:
        pairs = zip(self.smallest_attacks, self.radii, strict=True)
        return _median([size / radius for size, radius in pairs if size and radius])


class BoundsResult(Record):
    """The best that any deterministic proof gives in one norm."""

    images: int  # whose radius was searched for
    median_radius: float  # of those that are classified correctly
    certified: dict[str, Share]  # by radius: images that are correct and proven to stay so


class SmoothingResult(Record):
    """About the smoothed classifier. Each image's radius, in L2, holds with `probability`."""

    probability: float
    sigma: float
    samples: int
    correct_without_noise: Share  # the network itself, on the same images
    correct: Share
    abstained: Share
    median_radius: float  # of the correct ones
    certified: dict[str, Share]  # by radius


class PaperResult(Record):
    protocol: dict[str, AttackResult]  # the paper's four attacks, by name
    worst: dict[str, AttackResult]  # the worst case within each of their budgets
    attacked_outliers: OutlierResult
    gallery: list[Example]


def field_of(stage: str) -> str:
    return stage.replace("-", "_")


class Evaluation(Record):
    """A field for each stage. One that was not run is None, or empty."""

    weights_hash: str
    data: str  # the key of the test images
    title: str  # and their name
    labelled: bool  # false where the model's own answers stand in for the labels
    method: str
    classes: tuple[str, ...]
    accuracy: AccuracyResult | None = None
    outliers: dict[str, OutlierResult] = {}  # by the set of strange images
    detectors: dict[str, DetectorsResult] = {}  # likewise
    damage: dict[str, DamageResult] = {}  # by its kind
    attacks: dict[str, AttackResult] = {}  # by name
    paper_sweep: dict[str, AttackResult] = {}  # by attack and budget, such as "fgsm.0.03"
    paper: PaperResult | None = None
    worst_case: dict[str, AttackResult] = {}  # by norm and budget, such as "linf.2/255"
    certificates: CertificatesResult | None = None
    bounds: dict[str, BoundsResult] = {}  # by norm
    smoothing: SmoothingResult | None = None

    def stage(self, name: str) -> Any:
        return getattr(self, field_of(name))

    def names_of(self, matrices: ClassMatrices) -> list[str]:
        return [self.classes[index] for index in matrices.classes]

    def sweep(self, norm: str) -> list[AttackResult]:
        """The worst cases in one norm, by rising budget."""
        return sorted((run for run in self.worst_case.values() if run.norm == norm), key=lambda run: run.eps or 0)

    def paper_sweep_of(self, attack: str) -> list[AttackResult]:
        """One of the paper's attacks, by rising budget."""
        runs = (run for name, run in self.paper_sweep.items() if name.startswith(f"{attack}."))
        return sorted(runs, key=lambda run: run.eps or 0)

    def to_dict(self) -> dict[str, Any]:
        """What `gaussviz evaluate --json` prints: every figure, without pictures and per-image lists."""
        return _figures(self.model_dump(mode="json"))


def _figures(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _figures(item) for key, item in value.items() if key not in _BULKY}
    return [_figures(item) for item in value] if isinstance(value, list) else value
