"""`python -m gaussviz.training.references` writes the training features of shipped checkpoints that hold none."""

from gaussviz.data.sets import training_data
from gaussviz.models.catalogue import load
from gaussviz.models.checkpoint import SUFFIX
from gaussviz.storage import SHIPPED
from gaussviz.training.run import reference_of


def main() -> None:
    for path in sorted(SHIPPED.glob(f"*{SUFFIX}")):
        if (model := load(path)).reference is None:
            reference_of(model, training_data(model.card.data).training).ship(model.weights_hash())


if __name__ == "__main__":
    main()
