"""Finding where a network's features end and its linear classifier begins, by running it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gaussviz.errors import InputError
from gaussviz.models.plain import output_tensor, two_sided

_MOST_HEADS = 16
_READINGS: tuple[Callable[[Tensor], Tensor], ...] = (lambda scores: scores, torch.log, torch.logit)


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


def is_linear(layer: nn.Module) -> bool:
    """Some networks end in a 1×1 convolution of their pooled features."""
    return isinstance(layer, nn.Linear) or (
        isinstance(layer, nn.Conv2d) and layer.kernel_size == (1, 1) and layer.groups == 1
    )


def run_on(network: nn.Module, inputs: Tensor) -> Any:
    try:
        return network(inputs)
    except (RuntimeError, AssertionError, ValueError, IndexError, TypeError) as error:
        sides, cause = " × ".join(map(str, inputs.shape[1:])), str(error).partition("\n")[0].rstrip(".")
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


def _factors(logits: Tensor, calls: list[_Call]) -> Tensor | None:
    """The α for which Σ α_i · output_i is `logits`, up to a shift for each image; None if there is none."""
    sides = torch.stack([two_sided(part).double() for part in (logits, *(call.output for call in calls))], dim=2)
    top = sides[..., -1].argmax(dim=1)
    gaps = (sides - sides[torch.arange(len(top)), top][:, None]).flatten(0, 1)
    gaps = gaps[gaps[:, 0].abs() < (torch.inf if logits.isfinite().all() else 60)]  # a probability may underflow
    wanted, given = gaps[:, :1], gaps[:, 1:]
    if not wanted.any():
        return None
    factors = torch.linalg.lstsq(given, wanted, driver="gelsd").solution
    return factors[:, 0] if (given @ factors - wanted).norm() <= 2e-3 * wanted.norm() else None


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
    alone = sum(call.layer is last.layer for call in calls) == 1
    return alone and scores_shape(network, inputs[:1]) == (1, output.shape[1])


def scores_shape(network: nn.Module, inputs: Tensor) -> tuple[int, ...]:
    try:
        return tuple(output_tensor(network(inputs)).shape)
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
        for reading in _READINGS:
            exact = count == 1 and torch.equal(scores, used[0].output)
            if (factors := torch.ones(1) if exact else _factors(reading(scores), used)) is not None:
                whole = used[-1] is calls[-1] and exact and _can_be_taken_off(network, inputs, output, calls)
                names = tuple(dict.fromkeys(call.name for call in used))
                return LastLayer(names, 0 if whole else count, scores.shape[1], _joined(used, factors), reading)
    raise InputError(
        "The network must end in a linear layer, with nothing after it but a softmax, a sigmoid or a temperature."
    )
