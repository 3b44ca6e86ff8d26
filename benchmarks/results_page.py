"""`python -m benchmarks.results_page` writes the tables of docs/results.md from the shipped results.

Each table stands between `<!-- table: NAME -->` and `<!-- end -->`. The rest of the page is left as it is.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping

from gaussviz.attacks.paper import PAPER_ATTACKS
from gaussviz.data.image_sets import title
from gaussviz.data.sets import DATA_SETS
from gaussviz.evaluation.claims import TABLE_1, TABLE_2, claims
from gaussviz.evaluation.results import Evaluation, Share
from gaussviz.evaluation.stages.outliers import detector_title
from gaussviz.evaluation.stored import stored_evaluation
from gaussviz.models import checkpoint
from gaussviz.reporting.formats import ceiled, floored, percent, ratio_text, stretch_text
from gaussviz.reporting.tables import Evaluations, Table
from gaussviz.storage import ROOT, SHIPPED

PAGE = ROOT / "docs" / "results.md"
Rows = Iterator[Mapping[str, str | None]]
_CERTIFIED = ("mnist-gauss", "cifar10-gauss")  # beside the models that were trained to be


def shipped_evaluations() -> dict[str, Evaluation]:
    """In the order of the data sets, and then by name."""
    cards = {
        path.stem: checkpoint.read_card(path)
        for path in sorted(SHIPPED.glob(f"*{checkpoint.SUFFIX}"), key=lambda path: path.stem)
    }
    found = {
        name: stored_evaluation(*cards[name]) for data in DATA_SETS for name in cards if cards[name][0].data == data
    }
    return {name: evaluation for name, evaluation in found.items() if evaluation}


def _share(share: Share | None, *, proven: bool = False) -> str | None:
    return percent(share.count, share.total, proven=proven) if share else None


def _beside(ours: str | None, papers: float | None, form: str) -> str | None:
    return ours if papers is None else f"{ours} ({papers:{form}})"


def _models(evaluations: Evaluations, colour: bool | None = None) -> Iterator[tuple[dict[str, str], str, Evaluation]]:
    for name, evaluation in evaluations.items():
        if colour in (None, DATA_SETS[evaluation.data].shape[0] == 3):
            yield {"Model": f"`{name}`"}, name, evaluation


def _clean(name: str, evaluation: Evaluation) -> dict[str, str | None]:
    assert evaluation.accuracy
    accuracy, confidence = TABLE_1.get(name, (None, None))
    return {
        "Accuracy": _beside(_share(evaluation.accuracy.correct), accuracy, ".1%"),
        "Mean confidence": _beside(f"{evaluation.accuracy.mean_confidence:.2f}", confidence, ".2f"),
        "Rejected": _share(evaluation.accuracy.rejected),
    }


def _grey(evaluations: Evaluations) -> Rows:
    for start, name, each in _models(evaluations, colour=False):
        other, worst = each.outliers[DATA_SETS[each.data].outliers["other"]], each.worst_case["linf.0.1"]
        yield {
            **start,
            **_clean(name, each),
            "AUROC": f"{other.auroc:.4f}",
            "Outliers rejected": _share(other.rejected),
            "Noise rejected": _share(each.outliers["noise"].rejected),
            "Held at L∞ 0.1": _share(worst.held),
            "Fooled at L∞ 0.1": _share(worst.fooled),
        }


def _colour(evaluations: Evaluations) -> Rows:
    for start, name, each in _models(evaluations, colour=True):
        svhn, near, noise = (each.outliers[key] for key in ("svhn-recropped", "cifar100-test", "noise"))
        yield {
            **start,
            **_clean(name, each),
            "AUROC: SVHN": f"{svhn.auroc:.3f}",
            "AUROC: CIFAR-100": f"{near.auroc:.3f}",
            "SVHN rejected": _share(svhn.rejected),
            "Noise rejected": _share(noise.rejected),
            **{f"Fooled at L∞ {eps}": _share(each.worst_case[f"linf.{eps}"].fooled) for eps in ("2/255", "8/255")},
        }


def _detectors(evaluations: Evaluations) -> Rows:
    for start, name, each in _models(evaluations):
        for key, result in each.detectors.items() if name.endswith(("-gauss", "-softmax")) else ():
            if key != "noise":
                aurocs = {detector_title(kind): f"{ranking.auroc:.3f}" for kind, ranking in result.scores.items()}
                yield {**start, "Strange images": result.title, **aurocs}


def _damage(evaluations: Evaluations) -> Rows:
    for start, name, each in _models(evaluations):
        if name.endswith(("-gauss", "-softmax", "-certified")):
            middles = {damage.title: damage.severities[2] for damage in each.damage.values()}
            yield start | {
                kind: " / ".join(f"{100 * share.share:.0f}" for share in (tally.held, tally.rejected, tally.fooled))
                for kind, tally in middles.items()
            }


def _certificates(evaluations: Evaluations) -> Rows:
    for start, name, each in _models(evaluations):
        if (proofs := each.certificates) and (each.method == "certified" or name in _CERTIFIED):
            other, ratio = each.outliers[DATA_SETS[each.data].outliers["other"]], proofs.median_attack_over_radius
            yield {
                **start,
                "L": stretch_text(proofs.lipschitz) if proofs.lipschitz else "no proof",
                "Median radius": floored(proofs.median_radius),
                "Median smallest attack": ceiled(proofs.median_smallest_attack or 0),
                "Attack ÷ radius": ratio_text(ratio) if ratio else None,
                "Certified accuracy": ", ".join(
                    f"{_share(share, proven=True)} at {radius}" for radius, share in proofs.certified.items()
                ),
                "Outliers certified at 0.5": _share(other.certified, proven=True),
            }


def _bounds(evaluations: Evaluations) -> Rows:
    for start, _, each in _models(evaluations):
        if (linf := each.bounds.get("linf")) and each.method != "certified" and DATA_SETS[each.data].shape[0] == 1:
            l2 = each.bounds.get("l2")
            yield {
                **start,
                "Median L2 radius": floored(l2.median_radius) if l2 else None,
                "Median L∞ radius": floored(linf.median_radius),
                **{
                    f"Certified at L∞ {eps}": f"{share.count:,} of {share.total:,}"
                    for eps, share in linf.certified.items()
                },
            }


def _smoothing(evaluations: Evaluations) -> Rows:
    for start, _, each in _models(evaluations):
        if result := each.smoothing:
            yield {
                **start,
                "σ": f"{result.sigma:g}",
                "Images": f"{result.correct.total:,}",
                "Accuracy without noise": _share(result.correct_without_noise),
                "Smoothed accuracy": _share(result.correct),
                "Median L2 radius": floored(result.median_radius),
            }


def _protocol(evaluations: Evaluations) -> Rows:
    for start, name, each in _models(evaluations):
        if each.paper and (
            name in TABLE_2 or name == "mnist-certified" or (name.endswith("-2d") and each.data == "mnist")
        ):
            papers = {attack: fooled for attack, (fooled, _) in TABLE_2.get(name, {}).items()}
            yield start | {
                attack.title: _beside(_share(each.paper.protocol[key].fooled), papers.get(key), ".0%")
                for key, attack in PAPER_ATTACKS.items()
            }


def _claims(evaluations: Evaluations) -> Rows:
    for claim in claims(evaluations):
        yield {
            "Data": title(claim.data),
            "Claim": claim.claim,
            "Here": claim.status,
            "Evidence (Gauss first)": claim.evidence,
        }


_TABLES: dict[str, Callable[[Evaluations], Rows]] = {
    "grey": _grey,
    "colour": _colour,
    "detectors": _detectors,
    "damage": _damage,
    "certificates": _certificates,
    "bounds": _bounds,
    "smoothing": _smoothing,
    "protocol": _protocol,
    "claims": _claims,
}


def _markdown(rows: Rows) -> str:
    def line(cells: Iterable[object]) -> str:
        return f"| {' | '.join(map(str, cells))} |\n"

    table = Table.of("", "", rows).rows
    return (
        line(table[0]) + "|---" * len(table[0]) + "|\n" + "".join(line(row.values()) for row in table) if table else ""
    )


def written(page: str) -> str:
    """The page, with each table as the stored results give it."""
    evaluations = shipped_evaluations()

    def table(found: re.Match[str]) -> str:
        return f"<!-- table: {found[1]} -->\n\n{_markdown(_TABLES[found[1]](evaluations))}\n<!-- end -->"

    return re.sub(r"<!-- table: (\w+) -->.*?<!-- end -->", table, page, flags=re.S)


if __name__ == "__main__":
    PAGE.write_text(written(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
