"""Finding where a network's features end and its linear classifier begins, by running it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gaussviz.errors import InputError, first_line

_MOST_HEADS = 16
_CONTRASTS = (1, 0.5, 0.2, 0.05)


class _Ending(NamedTuple):
    """What a network may do with its logits."""

    apply: Callable[[Tensor], Tensor]
    reading: Callable[[Tensor], Tensor]  # undoes that
    reliable: float  # the gap between logits beyond which float32 probabilities are too near 0 or 1 to tell it


_ENDINGS = (
    _Ending(lambda logits: logits, lambda scores: scores, torch.inf),
    _Ending(lambda logits: logits.softmax(dim=1), torch.log, 60),
    _Ending(torch.sigmoid, torch.logit, 8),
)


class _Call(NamedTuple):
    name: str
    layer: nn.Linear | nn.Conv2d
    output: Tensor  # (N, outputs)


@dataclass(frozen=True)
class LastLayer:
    names: tuple[str, ...]  # usually one; a distilled DeiT averages two
    tapped: int  # how many of their last calls make the logits; 0 where the one layer can be taken off
    outputs: int  # the network's own number, which is 1 for some networks of two classes
    linear: nn.Linear  # from the features to a logit for each class, with any temperature folded in
    reading: Callable[[Tensor], Tensor]  # turns the network's scores into logits

    def fields(self) -> dict[str, Any]:
        """Of an `Architecture`."""
        tapped = {"tapped": self.tapped, "outputs": self.outputs} if self.tapped else {}
        return {"last": ",".join(self.names), "widths": [self.linear.in_features]} | tapped


def probes(shape: tuple[int, ...]) -> Tensor:
    """(4, C, H, W) in [0, 1]: noise at several contrasts, the same every time."""
    noise = torch.rand(len(_CONTRASTS), *shape, generator=torch.Generator().manual_seed(0))
    return noise * torch.tensor(_CONTRASTS).view(-1, 1, 1, 1)


def is_linear(layer: nn.Module) -> bool:
    """Some networks end in a 1×1 convolution of their pooled features."""
    return isinstance(layer, nn.Linear) or (
        isinstance(layer, nn.Conv2d) and layer.kernel_size == (1, 1) and layer.groups == 1
    )


def run_on(network: nn.Module, inputs: Tensor) -> Any:
    try:
        return network(inputs.clone())  # it may normalise them in place
    except (RuntimeError, AssertionError, ValueError, IndexError, TypeError, AttributeError) as error:
        sides, cause = " × ".join(map(str, inputs.shape[1:])), first_line(error)
        raise InputError(f"The network does not take images of {sides}, so give another size: {cause}.") from error


def scores_of(network: nn.Module, inputs: Tensor) -> Tensor:
    """(N, outputs): logits or probabilities, however the network wraps them."""
    scores = output_tensor(run_on(network, inputs))
    if scores.numel() % len(inputs):
        raise InputError(f"The network must give scores for each image, not a tensor of shape {tuple(scores.shape)}.")
    return scores.reshape(len(inputs), -1)


def _recorded(network: nn.Module, inputs: Tensor) -> tuple[Any, list[_Call]]:
    calls: list[_Call] = []

    def record(name: str, layer: Any, output: Tensor) -> None:
        if output.numel() == len(inputs) * len(layer.weight):
            calls.append(_Call(name, layer, output.reshape(len(inputs), -1).clone()))

    hooks = [
        layer.register_forward_hook(lambda layer, _, output, name=name: record(name, layer, output))
        for name, layer in network.named_modules()
        if is_linear(layer) and name
    ]
    try:
        return run_on(network, inputs), calls
    finally:
        for hook in hooks:
            hook.remove()


def _factors(logits: Tensor, calls: list[_Call], reliable: float) -> Tensor | None:
    """The α for which Σ α_i · output_i is `logits`, up to a shift for each image; None if there is none."""
    sides = torch.stack([two_sided(part).double() for part in (logits, *(call.output for call in calls))], dim=2)
    top = sides[..., -1].argmax(dim=1)
    gaps = (sides - sides[torch.arange(len(top)), top][:, None]).flatten(0, 1)
    gaps = gaps[gaps[:, 0].abs() < reliable]
    wanted, given = gaps[:, :1], gaps[:, 1:]
    if logits.isnan().any() or wanted.count_nonzero() <= len(calls):  # so few would fit whatever they are
        return None
    factors = torch.linalg.lstsq(given, wanted, driver="gelsd").solution
    return factors[:, 0] if (given @ factors - wanted).norm() <= 2e-3 * wanted.norm() else None


def _explained(scores: Tensor, calls: list[_Call]) -> tuple[Tensor, Callable[[Tensor], Tensor]] | None:
    """Each call's factor, and how the scores are read. Saturated probabilities can only be matched, and not undone."""
    for ending in _ENDINGS:
        if len(calls) == 1 and torch.equal(scores, ending.apply(calls[0].output)):
            return torch.ones(1), ending.reading
    for ending in _ENDINGS:
        if (factors := _factors(ending.reading(scores), calls, ending.reliable)) is not None:
            return factors, ending.reading
    return None


def _joined(calls: list[_Call], factors: Tensor) -> nn.Linear:
    """One layer on all the calls' inputs, side by side."""
    factors = torch.where((factors - 1).abs() < 1e-4, 1, factors).float()
    weight = torch.cat([factor * call.layer.weight.flatten(1) for factor, call in zip(factors, calls, strict=True)], 1)
    biases = (f * call.layer.bias for f, call in zip(factors, calls, strict=True) if call.layer.bias is not None)
    bias = sum(biases, torch.zeros(len(weight)))
    return linear_layer(two_sided(weight.T).T, two_sided(bias[None])[0])


def linear_layer(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight), device="meta")
    layer.load_state_dict({"weight": weight.float().contiguous(), "bias": bias.float()}, assign=True)
    return layer.requires_grad_(False)


def _can_be_taken_off(network: nn.Module, inputs: Tensor, output: Any, calls: list[_Call]) -> bool:
    last = calls[-1]
    if not (torch.is_tensor(output) and isinstance(last.layer, nn.Linear) and torch.equal(output, last.output)):
        return False
    if sum(call.layer is last.layer for call in calls) > 1 or scores_shape(network, inputs[:1]) != (1, output.shape[1]):
        return False
    network.set_submodule(last.name, nn.Identity())
    try:
        features = network(inputs[:1].clone())
        return features.shape == (1, last.layer.in_features) and same_scores(output[:1], last.layer(features))
    except (RuntimeError, AttributeError, AssertionError, ValueError):  # its forward relies on the layer's sizes
        return False
    finally:
        network.set_submodule(last.name, last.layer)


def same_scores(first: Tensor, second: Tensor) -> bool:
    return bool((first - second).abs().max() <= 2e-3 * first.abs().max())


def scores_shape(network: nn.Module, inputs: Tensor) -> tuple[int, ...]:
    try:
        return tuple(output_tensor(network(inputs.clone())).shape)
    except (RuntimeError, ValueError, IndexError) as error:
        raise InputError(
            "The network fails on a batch of one image: look for a .squeeze() in its forward, and use .flatten(1)."
        ) from error


@torch.no_grad()
def find_last_layer(network: nn.Module, inputs: Tensor) -> LastLayer:
    """`inputs` are a few normalised images. The network may end in softmax, log-softmax, sigmoid or a temperature."""
    output, calls = _recorded(network.eval(), inputs)
    scores = output_tensor(output).reshape(len(inputs), -1)
    fitting = [call for call in calls if call.output.shape == scores.shape]
    for count in range(1, min(len(fitting), _MOST_HEADS) + 1):
        used = fitting[-count:]
        if found := _explained(scores, used):
            whole = count == 1 and used[0] is calls[-1] and _can_be_taken_off(network, inputs, output, calls)
            names, (factors, reading) = tuple(dict.fromkeys(call.name for call in used)), found
            return LastLayer(names, 0 if whole else count, scores.shape[1], _joined(used, factors), reading)
    raise InputError(
        "The network must end in a linear layer, with nothing after it but a softmax, a sigmoid or a temperature."
    )


def output_tensor(output: Any) -> Tensor:
    """The scores among a network's outputs: a tensor, the `logits` of a dict or an object, or the first of several."""
    if isinstance(output, dict) and "logits" in output:
        return output["logits"]
    if torch.is_tensor(logits := getattr(output, "logits", output)):
        return logits
    parts = output.values() if isinstance(output, dict) else output if isinstance(output, tuple | list) else ()
    if (first := next(filter(torch.is_tensor, parts), None)) is None:
        raise InputError(f"The network must return logits, not {type(output).__name__}.")
    return first


def two_sided(logits: Tensor) -> Tensor:
    """(N, c). A single logit l for two classes becomes (−l/2, l/2), whose softmax is its sigmoid."""
    return torch.cat([-logits, logits], dim=1) / 2 if logits.shape[1] == 1 else logits
