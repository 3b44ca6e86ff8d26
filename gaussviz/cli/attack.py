"""`gaussviz attack`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gaussviz.cli.console import Clean, Device, Force, Json, Model, out, print_json, print_table, suggest
from gaussviz.errors import check_choice
from gaussviz.filesystem import check_free, claiming, write_atomically


def attack(
    file: Annotated[Path, Argument(help="An image. The model's first answer is taken as its class.", readable=False)],
    model: Model = "mnist-gauss",
    method: Annotated[str, Option(help="Such as fgsm, pgd-l2, cw or blur. A wrong name lists them all.")] = "pgd-linf",
    eps: Annotated[
        str | None,
        Option(help="The budget, with pixels from 0 to 1: 0.1, or 8/255. Default: one that suits the model."),
    ] = None,
    steps: Annotated[int | None, Option(help="Default: 40, or 100 for cw.")] = None,
    objective: Annotated[str, Option(help="pull (toward another class) or push (away from its own).")] = "pull",
    target: Annotated[str | None, Option(help="The class to pull toward. Default: the nearest wrong one.")] = None,
    output: Annotated[Path | None, Option("--out", help="Save the attacked image as this PNG.")] = None,
    force: Force = False,
    clean: Clean = True,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Attack one image, and say whether it ends held, rejected or fooled."""
    from gaussviz.attacks.base import parse_eps
    from gaussviz.attacks.defaults import default_eps
    from gaussviz.attacks.outcomes import Outcome
    from gaussviz.attacks.registry import attack_named
    from gaussviz.attacks.trace import AttackConfig, trace_attack
    from gaussviz.cli.verdicts import verdict_row
    from gaussviz.data.prepare import to_png
    from gaussviz.data.sources.files import read_file
    from gaussviz.inference import file_verdicts
    from gaussviz.inference.prediction import Predictor
    from gaussviz.store.catalogue import load

    check_free(output, force)
    network = load(model, device)
    predictor, card = Predictor(network), network.card
    image = file_verdicts.prepare_for(card, read_file(file), clean).image[None]
    before = predictor(image)
    aim = None if target is None else card.classes.index(check_choice("class", target, card.classes))
    budget = default_eps(network, attack_named(method)) if eps is None else parse_eps(eps)
    config = AttackConfig(method, budget, steps, objective, aim)
    trace = trace_attack(network, image, before.presumed_labels(), config, predictor)
    frame = -1 if config.is_damage else trace.decisive_frame()
    attacked = trace.first_images[frame][None]
    summary: dict[str, Any] = {
        "file": str(file),
        "outcome": Outcome(int(trace.outcomes[frame, 0])).name.lower(),
        "before": predictor.best_records(image)[0],
        "after": predictor.best_records(attacked)[0],
        "left_island_at": trace.left_island(network.head.log_tau),
        "fooled_at": trace.fooled(),
        "size": float(config.ball.size(attacked - image)),
    }
    if output:
        with claiming(output, force):
            write_atomically(output, to_png(attacked[0], model=Path(model).stem if Path(model).is_file() else model))
    if as_json:
        print_json(summary)
    else:
        print_table({"": moment} | verdict_row(summary[moment]) for moment in ("before", "after"))
        out.print(f"{summary['outcome'].capitalize()}, by a change of {config.ball.symbol} size {summary['size']:.3g}.")
        suggest("evaluate", model, "--only", "worst-case", to="attack many test images with the strongest search")
