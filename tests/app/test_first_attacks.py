import pytest

import gaussviz
from app.state.attack_traces import default_config
from app.state.model_cache import Model
from app.state.selected_image import at_hand
from gaussviz.attacks.outcomes import Outcome
from gaussviz.attacks.trace import trace_attack
from gaussviz.store import hub
from gaussviz.store.catalogue import FIRST_ATTACKS, RECOMMENDED


@pytest.mark.parametrize(
    "name", [pytest.param(it, marks=[pytest.mark.slow] * (it in hub.SOURCES)) for it in RECOMMENDED]
)
@pytest.mark.slow
def test_the_first_attack_ends_on_a_clearly_different_class(name):
    try:
        model = Model(name, "", gaussviz.load(name))
    except gaussviz.InputError:
        pytest.skip("The model hub cannot be reached")
    image = at_hand(model, model.data).images.take(slice(1)).images
    verdict = model.predictor(image)
    trace = trace_attack(
        model.network, image, verdict.presumed_labels(), default_config(model, verdict), model.predictor
    )
    assert trace.outcomes[-1, 0] == Outcome.FOOLED
    assert verdict.outlier or model.classes[trace.log_confidences[-1, 0].argmax()] in FIRST_ATTACKS[name]["targets"]
