"""`python -m tools.results_page` writes the tables of the README and docs/results.md from the shipped results.

Each table stands between `<!-- table: NAME -->` and `<!-- end -->`. The rest of a page is left as it is. A
benchmark's figures come from its file in docs/figures.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from benchmarks import figures
from gaussviz.data.builtin import title
from gaussviz.data.sets import DATA_SETS
from gaussviz.evaluation.cache import shipped_runs
from gaussviz.evaluation.tables import Table
from gaussviz.filesystem import ROOT
from gaussviz.formats import ceiled, floored, percent, stretch_text
from gaussviz.paper.claims import judged
from gaussviz.paper.protocol import PAPER_ATTACKS
from gaussviz.paper.published import ROWS, Published
from gaussviz.results import Evaluation, Share
from gaussviz.store import SHIPPED, hub
from gaussviz.store.checkpoint import read_card
from gaussviz.store.results import Basis, read_entries

RESULTS, README = ROOT / "docs" / "results.md", ROOT / "README.md"
Rows = Iterator[Mapping[str, str | None]]
Runs = Mapping[str, Sequence[Evaluation]]  # by recipe, one for each seed
_OWN = (
    *("mnist-softmax", "mnist-gauss", "mnist-certified", "fashion-softmax", "fashion-gauss"),
    *("cifar10-softmax", "cifar10-at", "cifar10-gauss-plain", "cifar10-gauss"),
)
_CERTIFIED = ("mnist-gauss", "mnist-certified", "fashion-certified", "cifar10-certified")
_DIGITS = ("paper-mnist-softmax", "paper-mnist-gauss", "mnist-certified", "mnist-certified-linf")


def _share(share: Share, *, proven: bool = False) -> str:
    return percent(share.count, share.total, proven=proven)


def _range(shares: Iterable[Share]) -> str:
    low, *others = sorted(shares, key=lambda share: share.share)
    return f"{_share(low).removesuffix('%')}–{_share(others[-1])}" if others else _share(low)


def _beside(ours: str, papers: float | None, form: str) -> str:
    return ours if papers is None else f"{ours} ({papers:{form}})"


def _rejections(each: Evaluation) -> dict[str, str]:
    assert each.accuracy
    return {
        "Accuracy": _share(each.accuracy.correct),
        "Familiar rejected": _share(each.accuracy.rejected),
        "Far rejected": _share(each.outliers[DATA_SETS[each.data].outliers["other"]].rejected),
    }


def _own(runs: Runs) -> Rows:
    for name in _OWN:
        each = runs[name][0]
        worst = each.worst_case["linf.0.1" if DATA_SETS[each.data].shape[0] == 1 else "linf.8/255"]
        yield {
            "Model": f"`{name}`",
            **_rejections(each),
            "AUROC": f"{each.outliers[DATA_SETS[each.data].outliers['other']].auroc:.3f}",
            "Held": _share(worst.held),
            "Fooled": _share(worst.fooled),
        }


def _pretrained(_: Runs) -> Rows:
    for name in hub.PRETRAINED:
        # Only the download gives the whole model's hash. Its results are the ones that fit its card.
        card, files = read_card(hub.fitted_path(name))[0], (SHIPPED / "derived").glob("*-worst-case.*")
        entries = (entry for file in files for entry in read_entries(file.name[:16], "worst-case", shipped=True))
        (held,) = (Share(**each.result["held"]) for each in entries if each.basis == Basis.of(card, each.basis.images))
        results, (far, near) = card.results, (DATA_SETS[card.data].outliers[part] for part in ("other", "near"))
        ours, softmax = (results[f"{head}_rejected_{far}"] for head in ("gauss", "softmax"))
        yield {
            "Model": f"`{name}`",
            "Accuracy": f"{results['test_accuracy']:.2%} ({results['softmax_accuracy']:.2%})",
            **{
                f"AUROC: {heading}": f"{results[f'gauss_auroc_{key}']:.3f} ({results[f'softmax_auroc_{key}']:.3f})"
                for heading, key in (("the other CIFAR", near), ("SVHN", far))
            },
            "SVHN rejected, at 5% of its own": f"{ours:.1%} ({softmax:.1%})",
            "Held at L∞ 8/255": f"{held.count} of {held.total}",
        }


def _certificates(runs: Runs) -> Rows:
    for name in _CERTIFIED:
        each = runs[name][0]
        proofs = each.certificates
        assert each.accuracy
        assert proofs
        assert proofs.lipschitz
        yield {
            "Model": f"`{name}`",
            "Accuracy": _share(each.accuracy.correct),
            "L": stretch_text(proofs.lipschitz),
            "Median radius": f"{floored(proofs.median_radius)}, of {proofs.radius.images:,}",
            "Median smallest attack": f"{ceiled(proofs.median_smallest_attack)}, of {len(proofs.smallest_attacks):,}",
            "Certified accuracy": ", ".join(
                f"{_share(share, proven=True)} at {radius}" for radius, share in proofs.certified.items()
            ),
        }


def _paper(runs: Runs) -> Rows:
    for name, (each, *_) in runs.items():
        if name in ROWS:
            assert each.accuracy
            accuracy, confidence, attacks = ROWS[name]
            papers = {key: fooled for key, (fooled, _) in attacks.items()}
            yield {
                "Model": f"`{name}`",
                "Accuracy": _beside(_share(each.accuracy.correct), accuracy, ".1%"),
                "Mean confidence": _beside(f"{each.accuracy.mean_confidence:.2f}", confidence, ".2f"),
            } | {
                attack.title: _beside(_share(each.paper.protocol[key].fooled), papers.get(key), ".0%")
                if each.paper
                else None
                for key, attack in PAPER_ATTACKS.items()
            }


def _claims(runs: Runs) -> Rows:
    verdicts = defaultdict(list)
    for data in DATA_SETS:
        for claim in judged(data, runs):
            verdicts[claim.claim].append(f"{title(data)}: {claim.status}")
    return ({"Claim": claim, "Here": "; ".join(found)} for claim, found in verdicts.items())


def _beside_the_best(aurocs: Mapping[str, float] | None) -> str | None:
    if not aurocs:
        return None
    best = max((name for name in aurocs if name != "own"), key=aurocs.__getitem__)
    return f"{aurocs['own']:.3f} ({best}: {aurocs[best]:.3f})"


def _adoption(_: Runs) -> Rows:
    for name, found in figures.read("adoption").items():
        counts = found["images"]
        rejected = {part: percent(count, counts[part]) for part, count in found["rejected"].items()}
        yield {
            "Network": name,
            "Test images": f"{counts['familiar']:,}",
            "Accuracy": percent(found["right"], counts["familiar"]),
            **{f"{part.title()} rejected": rejected.get(part) for part in ("familiar", "unseen", "far")},
            "AUROC: unseen classes": _beside_the_best(found["auroc"].get("unseen")),
            "AUROC: far outliers": _beside_the_best(found["auroc"].get("far")),
        }


def _headlines(runs: Runs) -> Rows:
    """Each beside its plainest alternative."""
    adoption, reference, parts, groups = map(figures.read, ("adoption", "reference", "parts", "groups"))
    flowers, (hardened, *_) = adoption["`train --data`, 4 flowers"], figures.read("hardening").values()
    tuned, tiles, unseen = "ResNet-18, flowers but tulips", "Magnetic tiles", flowers["auroc"]["unseen"]
    fooled = [_range(run.worst_case["linf.0.1"].fooled for run in runs[name]) for name in _DIGITS]
    rows = {
        "Unrelated photos that a fine-tuned ResNet-18 rejects, of 300, at 5% of its own": (
            f"{reference[tuned]['far']:.1%}",
            f"{reference[tuned + ', `--no-reference`']['far']:.1%} by its own features",
        ),
        "Telling a new kind of flower from four known ones, by AUROC on 300 photos": (
            f"{unseen['own']:.3f}",
            f"{unseen['knn']:.3f} by kNN",
        ),
        "Telling faulty tiles from good ones after seeing only good ones, by AUROC on 123 tiles": (
            f"{parts[tiles]['auroc']:.3f}",
            f"{parts[tiles + ', by PatchCore']['auroc']:.3f} by PatchCore",
        ),
        "The same for 400 solar cells, to which nothing was tuned": (
            f"{parts['Solar cells']['auroc']:.3f}",
            f"{parts['Solar cells, by PatchCore']['auroc']:.3f} by PatchCore, which wins",
        ),
        "The accuracy that is printed, and the true one, where each tile is photographed six times": (
            "{printed:.1%} and {accuracy:.1%}".format(**groups[tiles]),
            "{printed:.1%} and {accuracy:.1%} by a random split".format(**groups[tiles + ", `--group none`"]),
        ),
        "Flower photos that are right, and proven to stay so within an L2 change of 0.5": (
            "{} of {}".format(*hardened["certified"]),
            "{} of {} by plain smoothing".format(*hardened["plain_smoothing"]),
        ),
        "Digits that an attack of L∞ 0.1 fools, of 1,000: the paper's network, and ours with a proof": (
            f"{fooled[1]}, and {fooled[3]}",
            f"{fooled[0]} for softmax",
        ),
    }
    return (
        {"What is measured": name, "gaussviz": ours, "The plain way": other} for name, (ours, other) in rows.items()
    )


def _groups(_: Runs) -> Rows:
    for name, found in figures.read("groups").items():
        yield {
            "Images": name,
            "Test images counted": f"{found['tested']:,}",
            "Accuracy printed": f"{found['printed']:.1%}",
            "On the other parts": f"{found['accuracy']:.1%}",
            "The interval holds that in": f"{found['held']} of {found['splits']} splits",
            "Other parts rejected": f"{found['rejected']:.1%}",
        }


def _hardening(_: Runs) -> Rows:
    def counted(pair: Sequence[int] | None) -> str | None:
        return f"{pair[0]} of {pair[1]}" if pair else None

    for name, found in figures.read("hardening").items():
        total = found["hardened"]["images"]
        yield {
            "Model": name,
            "Radius": f"{found['radius']:g} at side {found['side']}",
            "Certified": counted(found["certified"]),
            "Plain smoothing, same noise": counted(found["plain_smoothing"]),
            f"Right and accepted, of {total}": " → ".join(
                percent(found[k]["held"], total) for k in ("original", "hardened")
            ),
            "Undecided": percent(found["hardened"]["undecided"], total),
            "Other photos proven outliers": counted(found.get("outliers")),
        }


def _certified(each: Evaluation) -> str | None:
    """The headline proof of a model that was trained to have one."""
    if each.method == "interval":
        return f"{_share(each.bounds['linf'].certified['0.1'], proven=True)} at L∞ 0.1"
    if each.method == "certified" and each.certificates:
        return f"{_share(each.certificates.certified['1.58'], proven=True)} at L2 1.58"
    return None


def _digits(runs: Runs) -> Rows:
    for name in _DIGITS:
        seeds = runs[name]
        protocol = [each.paper.protocol["pgd-linf"].fooled for each in seeds if each.paper]
        worst = (each.worst_case["linf.0.1"] for each in seeds)
        papers, _ = ROWS.get(name, Published()).attacks.get("pgd-linf", (None, None))
        yield {
            "On MNIST": f"`{name}`" + (f", {len(seeds)} seeds" if len(seeds) > 1 else ""),
            "Accuracy": _range(each.accuracy.correct for each in seeds if each.accuracy),
            "Certified": _certified(seeds[0]),
            "Fooled at L∞ 0.1, worst case": _range(each.fooled for each in worst),
            "By the paper's PGD (its figure)": _beside(_range(protocol), papers, ".0%") if protocol else None,
        }


def _shares(found: Mapping[str, float | None], **headings: str) -> dict[str, str | None]:
    return {heading: None if found.get(key) is None else f"{found[key]:.1%}" for key, heading in headings.items()}


def _parts(_: Runs) -> Rows:
    for name, found in figures.read("parts").items():
        peaks = _shares(found, on="The map's peak is on the fault", near="It is within a patch of it")
        yield {"Good parts alone": name, "Images": f"{found['images']:,}", "AUROC": f"{found['auroc']:.3f}"} | peaks


def _faults(_: Runs) -> Rows:
    headings = {"accuracy": "Accuracy", "missed": "Faults missed", "false_alarms": "False alarms"}
    for name, found in figures.read("faults").items():
        shares = _shares(found, **headings, missed_on_curve="Missed at 15% false alarms")
        yield {"Every class": name, "Images": f"{found['images']:,}"} | shares


def _reference(_: Runs) -> Rows:
    for name, found in figures.read("reference").items():
        unseen = f"{found['auroc']:.3f} ({found['knn']:.3f})" if "auroc" in found else None
        yield (
            {"Network": name}
            | _shares(found, accuracy="Accuracy", rejected="Familiar rejected", far="Far rejected")
            | {"AUROC: the unseen flower (kNN)": unseen}
            | _shares(found, grouped="It is one group", damaged_rejected="Damaged: rejected")
            | _shares(found, damaged_wrong="Damaged: wrongly accepted")
            | {"Alarms, of 40": str(found["alarms"]) if "alarms" in found else None}
            | {"AUROC: mistakes (softmax)": f"{found['mistakes_promise']:.2f} ({found['mistakes_softmax']:.2f})"}
        )


def _seconds(value: float | None) -> str | None:
    return None if value is None else f"{value:.0f} s" if value >= 20 else f"{value:.2g} s"


def _speed(_: Runs) -> Rows:
    for name, found in figures.read("speed").items():
        peer = f"{_seconds(found['peer'])} ({found['name']})" if "peer" in found else None
        yield {"Work": name, "gaussviz": _seconds(found["ours"]), "Beside it": peer}


def _growth(_: Runs) -> Rows:
    headings = {"usual": "A tenth of them", "tenfold": "All", "again": "All, a second time"}
    for name, found in figures.read("growth").items():
        yield {"Command": name, "Images": f"{found['images']:,}"} | {v: _seconds(found[k]) for k, v in headings.items()}


def _as_recorded(table: str, heading: str) -> Callable[[Runs], Rows]:
    return lambda _: ({heading: name} | cells for name, cells in figures.read(table).items())


_TABLES: dict[str, Callable[[Runs], Rows]] = {
    "headlines": _headlines,
    "adoption": _adoption,
    "groups": _groups,
    "hardening": _hardening,
    "parts": _parts,
    "faults": _faults,
    "reference": _reference,
    "speed": _speed,
    "growth": _growth,
    "new_groups": _as_recorded("new_groups", "Model"),
    "alarms": _as_recorded("alarms", "Model"),
    "evidence": _as_recorded("evidence", "Model"),
    "promises": _as_recorded("promises", "Model"),
    "wrong_labels": _as_recorded("wrong_labels", "Photos"),
    "false_changes": _as_recorded("false_changes", "Photos"),
    "digits": _digits,
    "own": _own,
    "pretrained": _pretrained,
    "certificates": _certificates,
    "paper": _paper,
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
    for path in (RESULTS, README):
        path.write_text(written(path.read_text(encoding="utf-8")), encoding="utf-8")
