"""`python -m tools.results_page` writes the tables of docs/results.md from the shipped results.

Each table stands between `<!-- table: NAME -->` and `<!-- end -->`. The rest of the page is left as it is.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from statistics import mean, stdev

from gaussviz.data.builtin import title
from gaussviz.data.sets import DATA_SETS
from gaussviz.evaluation.cache import shipped_runs
from gaussviz.evaluation.stages.outliers import detector_title
from gaussviz.evaluation.tables import Table
from gaussviz.filesystem import ROOT
from gaussviz.formats import ceiled, floored, percent, ratio_text, stretch_text
from gaussviz.paper.claims import judged
from gaussviz.paper.protocol import PAPER_ATTACKS
from gaussviz.paper.published import ROWS, Published
from gaussviz.results import Evaluation, Share
from gaussviz.store.catalogue import PAPER_RECIPES

PAGE = ROOT / "docs" / "results.md"
Rows = Iterator[Mapping[str, str | None]]
Runs = Mapping[str, Sequence[Evaluation]]  # by recipe, one for each seed
_ATTACKED = ("mnist-softmax", "mnist-gauss", "mnist-softmax-2d", "mnist-gauss-2d", "mnist-certified")  # beside its rows
_CERTIFIED = ("mnist-gauss", "cifar10-gauss")  # beside the models that were trained to be


def _share(share: Share | None, *, proven: bool = False) -> str | None:
    return percent(share.count, share.total, proven=proven) if share else None


def _beside(ours: str | None, papers: float | None, form: str) -> str | None:
    return ours if papers is None else f"{ours} ({papers:{form}})"


def _models(runs: Runs, *data: str) -> Iterator[tuple[dict[str, str], str, Evaluation]]:
    """The first seed of each recipe for these data sets. Without any, our own recipes for all but CIFAR-100."""
    for name, (first, *_) in runs.items():
        if first.data in data if data else first.data != "cifar100-sorted" and name not in PAPER_RECIPES:
            yield {"Model": f"`{name}`"}, name, first


def _clean(name: str, evaluation: Evaluation) -> dict[str, str | None]:
    assert evaluation.accuracy
    accuracy, confidence, _ = ROWS.get(name, Published())
    return {
        "Accuracy": _beside(_share(evaluation.accuracy.correct), accuracy, ".1%"),
        "Mean confidence": _beside(f"{evaluation.accuracy.mean_confidence:.2f}", confidence, ".2f"),
        "Rejected": _share(evaluation.accuracy.rejected),
    }


def _grey(runs: Runs, *, papers: bool) -> Rows:
    for start, name, each in _models(runs, "mnist", "mnist5", "fashion"):
        if (name in PAPER_RECIPES) != papers:
            continue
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


def _colour(runs: Runs, data: str) -> Rows:
    for start, name, each in _models(runs, data):
        svhn, near = (each.outliers[DATA_SETS[data].outliers[part]] for part in ("other", "near"))
        worst = each.worst_case
        yield {
            **start,
            **_clean(name, each),
            "AUROC: SVHN": f"{svhn.auroc:.3f}",
            f"AUROC: {near.title}": f"{near.auroc:.3f}",
            "SVHN rejected": _share(svhn.rejected),
            "Noise rejected": _share(each.outliers["noise"].rejected),
            **{f"Fooled at L∞ {eps}": _share(worst[f"linf.{eps}"].fooled) for eps in ("2/255", "8/255")},
            "Held at L∞ 8/255": _share(worst["linf.8/255"].held),
        }


def _detectors(runs: Runs) -> Rows:
    for start, name, each in _models(runs):
        for key, result in each.detectors.items() if name.endswith(("-gauss", "-softmax")) else ():
            if key != "noise":
                aurocs = {detector_title(kind): f"{ranking.auroc:.3f}" for kind, ranking in result.scores.items()}
                yield {**start, "Strange images": result.title, **aurocs}


def _damage(runs: Runs) -> Rows:
    for start, name, each in _models(runs):
        if name.endswith(("-gauss", "-softmax", "-certified")):
            middles = {damage.title: damage.severities[2] for damage in each.damage.values()}
            yield start | {
                kind: " / ".join(f"{100 * share.share:.0f}" for share in (tally.held, tally.rejected, tally.fooled))
                for kind, tally in middles.items()
            }


def _certificates(runs: Runs) -> Rows:
    for start, name, each in _models(runs):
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


def _bounds(runs: Runs) -> Rows:
    for start, _, each in _models(runs):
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


def _smoothing(runs: Runs) -> Rows:
    for start, _, each in _models(runs):
        if result := each.smoothing:
            yield {
                **start,
                "σ": f"{result.sigma:g}",
                "Images": f"{result.correct.total:,}",
                "Accuracy without noise": _share(result.correct_without_noise),
                "Smoothed accuracy": _share(result.correct),
                "Median L2 radius": floored(result.median_radius),
            }


def _seeds(runs: Runs) -> Rows:
    for name, seeds in runs.items():
        for seed, each in enumerate(seeds) if len(seeds) > 1 else ():
            assert each.accuracy
            assert each.paper
            worst, matrices = each.paper.worst["pgd-linf"], each.accuracy.matrices
            apart = matrices and each.method == "gauss" and matrices.centroid_distances
            gaps = [row[k] for above, row in enumerate(apart or ()) for k in range(above)]
            yield {
                "Model": f"`{name}`",
                "Seed": str(seed),
                "Accuracy": _share(each.accuracy.correct),
                "Mean confidence": f"{each.accuracy.mean_confidence:.3f}",
                "Centroid distances": f"≥ {min(gaps):.1f}; {mean(gaps):.1f} ± {stdev(gaps):.1f}" if gaps else None,
                "Fooled by the paper's PGD": _share(each.paper.protocol["pgd-linf"].fooled),
                "Fooled, worst case": _share(worst.fooled),
                "Held, worst case": _share(worst.held),
            }


def _protocol(runs: Runs) -> Rows:
    for name, (each, *_) in runs.items():
        if each.paper and (name in ROWS or name in _ATTACKED):
            papers = {attack: fooled for attack, (fooled, _) in ROWS.get(name, Published()).attacks.items()}
            yield {"Model": f"`{name}`"} | {
                attack.title: _beside(_share(each.paper.protocol[key].fooled), papers.get(key), ".0%")
                for key, attack in PAPER_ATTACKS.items()
            }


def _sweep(runs: Runs) -> Rows:
    for start, _, each in _models(runs):
        for name, attack in PAPER_ATTACKS.items():
            if fooled := {f"ε {run.eps:g}": _share(run.fooled) for run in each.paper_sweep_of(name)}:
                yield {**start, "Attack": attack.title, **fooled}


def _claims(runs: Runs) -> Rows:
    for data in DATA_SETS:
        for claim in judged(data, runs):
            yield {"Data": title(data), "Claim": claim.claim, "Here": claim.status, "Evidence": claim.evidence}


_TABLES: dict[str, Callable[[Runs], Rows]] = {
    "grey": partial(_grey, papers=False),
    "paper": partial(_grey, papers=True),
    "seeds": _seeds,
    "cifar10": partial(_colour, data="cifar10"),
    "cifar100": partial(_colour, data="cifar100-sorted"),
    "detectors": _detectors,
    "damage": _damage,
    "certificates": _certificates,
    "bounds": _bounds,
    "smoothing": _smoothing,
    "protocol": _protocol,
    "sweep": _sweep,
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
    runs = {name: seeds for data in DATA_SETS for name, seeds in shipped_runs(data).items()}

    def table(found: re.Match[str]) -> str:
        return f"<!-- table: {found[1]} -->\n\n{_markdown(_TABLES[found[1]](runs))}\n<!-- end -->"

    return re.sub(r"<!-- table: (\w+) -->.*?<!-- end -->", table, page, flags=re.S)


if __name__ == "__main__":
    PAGE.write_text(written(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
