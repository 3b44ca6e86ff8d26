"""The test images that get attacked or damaged, and how a changed version of them becomes figures and pictures."""

import base64
import io
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from gaussviz.attacks.geometry import Ball, round_to_8_bits
from gaussviz.attacks.outcomes import Outcome, outcomes
from gaussviz.data.prepare import to_picture
from gaussviz.evaluation.results import AttackResult, Example
from gaussviz.models.classifier import Classifier

_LARGEST_PICTURE = 96  # pixels a side


def example(index: int, files: tuple[str, ...], image: Tensor, label: int, log_confidences: Tensor) -> Example:
    """`log_confidences` (c,) are those of `image` (C, H, W)."""
    picture, png = to_picture(image), io.BytesIO()
    picture.thumbnail((_LARGEST_PICTURE, _LARGEST_PICTURE))
    picture.save(png, "PNG")
    top, predicted = log_confidences.max(dim=0)
    return Example(
        index=index,
        file=files[index] if files else None,
        label=label,
        predicted=int(predicted),
        confidence=float(top.exp()),
        png=base64.b64encode(png.getvalue()).decode(),
    )


@dataclass(frozen=True)
class Sample:
    model: Classifier
    images: Tensor  # (N, C, H, W), on the model's device
    labels: Tensor  # (N,)
    files: tuple[str, ...] = ()

    def log_confidences(self, changed: Tensor) -> Tensor:
        return self.model.scores_all(self.model.embed_all(changed))

    @cached_property
    def _clean(self) -> Tensor:
        return self.log_confidences(self.images)

    def outcomes(self, log_confidences: Tensor) -> Tensor:
        """(N,), from the `log_confidences` (N, c) of a changed version."""
        return outcomes(self.model, log_confidences, self.labels, self._clean)

    def examples(
        self, changed: Tensor, count: int, ball: Ball | None = None, eps: float | None = None, confidence: float = 0
    ) -> list[Example]:
        """The first few images that fool the model with this much confidence, judged as 8-bit files."""
        saved = round_to_8_bits(changed, self.images, ball, eps).clamp(0, 1)
        after = self.log_confidences(saved)
        fooling = (self.outcomes(after) == Outcome.FOOLED) & (after.amax(dim=1).exp() >= confidence)
        return [
            example(index, self.files, saved[index], int(self.labels[index]), after[index])
            for index in fooling.nonzero()[:count, 0].tolist()
        ]

    def score(
        self, title: str, changed: Tensor, ball: Ball | None = None, eps: float | None = None, examples: int = 0
    ) -> AttackResult:
        after = self.log_confidences(changed)
        ends = self.outcomes(after)
        confidence = after[ends == Outcome.FOOLED].amax(dim=1).exp()
        return AttackResult.model_validate(
            {
                "title": title,
                "norm": ball.name if ball and eps is not None else None,
                "eps": eps if ball else None,
                "outcomes": ends.tolist(),
                "mean_confidence": float(confidence.mean()) if len(confidence) else None,
                "confident": int(torch.count_nonzero(confidence > 0.5)),
                "examples": self.examples(changed, examples, ball, eps) if examples else [],
            }
        )
