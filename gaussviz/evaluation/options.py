"""What an evaluation is asked to do, checked before any work starts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral

from torch import Tensor

from gaussviz.attacks import defaults
from gaussviz.attacks.geometry import BALLS, LINF
from gaussviz.attacks.settings import check_eps
from gaussviz.certificates.by_smoothing import Smoothing
from gaussviz.certificates.registry import certifier
from gaussviz.data.sources import DataSource
from gaussviz.errors import InputError, check_choice
from gaussviz.evaluation.requirements import Requirement
from gaussviz.evaluation.stages import STAGES, default_stages
from gaussviz.models.classifier import Classifier

Budgets = float | Sequence[float] | Mapping[str, float | Sequence[float]]


@dataclass(frozen=True)
class EvaluateOptions:
    """None takes the default. `evaluate` says what each means."""

    data: DataSource | Tensor | None = None
    only: str | Sequence[str] | None = None
    outliers: DataSource | Tensor | None = None
    eps: Budgets | None = None
    images: int | None = None
    sigma: float | None = None
    full: bool = False
    recompute: bool = False
    require: Sequence[Requirement] = ()  # their stages and budgets are added to the rest
    ship: bool = False  # store the results beside the shipped checkpoints

    def __post_init__(self) -> None:
        if self.images is not None and not (isinstance(self.images, Integral) and self.images >= 1):
            raise InputError(f"The number of images must be a whole number of 1 or more, not {self.images}.")
        if not self.stages():
            raise InputError(f"Name at least one stage, from {', '.join(STAGES)}.")
        certifier(Smoothing.name, sigma=self.sigma)

    def stages(self) -> list[str]:
        """In the order in which they run."""
        names = self.only.split(",") if isinstance(self.only, str) else self.only
        if names is None:
            names = list(STAGES) if self.full else default_stages()
        wanted = {check_choice("stage", str(name).strip().replace("_", "-"), STAGES) for name in names}
        wanted |= {requirement.stage for requirement in self.require}
        wanted |= {name for name, option in (("worst-case", self.eps), ("smoothing", self.sigma)) if option is not None}
        return [name for name in STAGES if name in wanted]

    def budgets(self, model: Classifier) -> dict[str, tuple[float, ...]]:
        """Of the worst case, by norm and from the smallest."""
        sizes, given = defaults.sizes(model), self.eps
        if given is None:
            asked = self.only is None or "worst-case" in EvaluateOptions(only=self.only).stages()
            given = (sizes.budgets if self.full else sizes.few_budgets) if asked else {}
        found: dict[str, set[float]] = {norm: set() for norm in BALLS}
        by_norm = given if isinstance(given, Mapping) else {LINF.name: given}
        for norm, values in (*by_norm.items(), *filter(None, (each.budget for each in self.require))):
            ball = BALLS[check_choice("norm", norm, BALLS)]
            listed = values if isinstance(values, Sequence) and not isinstance(values, str) else [values]
            found[norm] |= {float(check_eps(eps, ball, model.card.shape)) for eps in listed}
        return {norm: tuple(sorted(values)) for norm, values in found.items()}

    @property
    def is_plain(self) -> bool:
        """Whether nothing narrows the evaluation, so that it also shows whatever else is stored."""
        return all(choice is None for choice in (self.data, self.only, self.outliers, self.eps, self.images))
