"""What a checkpoint says about itself: enough to rebuild the network, and where it came from."""

from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from gaussviz.data.prepare.library_transform import LibraryTransform
from gaussviz.data.prepare.pixels import Preparation, SampleRange
from gaussviz.models.image_quality import DAMAGES


class Record(BaseModel):
    """Immutable data that is checked when it is read."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Convolution(Record):
    channels: PositiveInt
    kernel: PositiveInt
    stride: PositiveInt
    padding: NonNegativeInt


class IslandSizes(Record):
    """How many rows each fitted part of `IslandFeatures` has."""

    bank: PositiveInt
    outliers: PositiveInt
    held_out: PositiveInt


_Side = Annotated[int, Field(ge=1, le=1024)]


class Hardening(Record):
    """A hardened model answers by a vote of noisy copies of the image. Lengths are L2, at the card's `shape`."""

    radius: PositiveFloat  # that it was built to prove
    sigma: PositiveFloat
    sides: tuple[_Side, _Side]  # at which the noise is added and taken out
    network_sides: tuple[_Side, _Side]  # at which the network sees the result
    features: PositiveInt  # the length of its penultimate features


class Patches(Record):
    """A frozen transformer keeps some patches of its training images, and measures how far a new one is from them."""

    sides: tuple[_Side, _Side]  # at which it sees an image: whole numbers of patches
    block: NonNegativeInt  # whose output describes a patch
    rows: PositiveInt = 1  # of the bank
    normal: NonNegativeInt | None = None  # the bank has this class alone, and the strangest patches count in a verdict


class Architecture(Record):
    backbone: str  # a key of BACKBONES or, for a foreign network, of LIBRARIES
    head: Literal["softmax", "gauss", "duq", "ddu"]
    dim: PositiveInt  # d, the length of φ(x)
    convolutions: tuple[Convolution, ...] = ()  # of the lipschitz backbone
    widths: tuple[PositiveInt, ...] = ()  # of its dense layers, of the compact blocks, or of a foreign network's end
    unpadded: bool = False  # a LeNet's first convolution has no padding, as in the paper's own runs
    clipped: bool = False  # a plain backbone first flattens its normalised pixels below 0 and above 1
    mirrored: bool = False  # a compact backbone averages, after training, over an image and its mirror image
    # A foreign network, which comes from a library or from the user:
    name: str = ""  # in its library; for a custom one, the `module:function` that builds it
    config: dict[str, Any] = {}  # of a transformers network
    last: str = ""  # its last linear layer, or several with commas between
    headless: bool = False  # a timm network that is built without one
    tapped: NonNegativeInt = 0  # the inputs of so many of their last calls are read; at 0 the layer is taken off
    outputs: NonNegativeInt = 0  # of each tapped layer
    image_size: NonNegativeInt = 0  # a timm transformer is built for this side, in place of its usual one
    enlarged: bool = False  # smaller images are brought to that side inside the model
    transform_input: bool = False  # as torchvision builds Inception and GoogLeNet when they have weights
    small_stem: bool = False  # a ResNet for 32×32 images: a 3×3 first convolution, and no pooling after it
    islands: IslandSizes | None = None  # islands were fitted to its features, and d is c + 1
    lifted: bool = False  # adopted in format 2, where d is one more than the network's features
    hardening: Hardening | None = None
    patches: Patches | None = None
    reference: "Architecture | None" = None  # a frozen backbone, which says how strange the image is
    logits: NonNegativeInt = 0  # that the network gives beside such a backbone

    @property
    def is_flat(self) -> bool:
        """Whether the network has just two features, so that a map shows all of them."""
        return self.dim == 2 and self.islands is None

    @property
    def normal_class(self) -> int | None:
        """The class whose patches every image is compared with, where those count in a verdict."""
        return self.patches.normal if self.patches else None

    @property
    def embedding_width(self) -> int:
        """Of a foreign network: so many of its penultimate features, from the first, say what an image looks like."""
        return (self.reference or self).widths[-1] * (1 if self.normal_class is None else 2)

    @property
    def penultimate_width(self) -> int:
        """After the embedding come damage scores and logits, or the distance of the strangest patches, or nothing."""
        paired = len(DAMAGES) + self.logits if self.reference else 0
        return self.embedding_width + paired + (self.normal_class is not None)


class Traits(Record):
    """What code may ask of a kind of backbone, in place of its name."""

    cheap: bool = False  # on small grey images, so quick that a thousand can be attacked
    keeps_lengths: bool = False  # its layers are orthogonal, and its weights are used exactly as they are
    standardised: bool = True  # trained from scratch, it gets pixels with their mean and spread taken out
    whitening: str | None = None  # the name of its first layer, if that is fitted to the pixels and then stays
    cpu_bfloat16: bool = False  # on a CPU, torch 2.14 gets the bfloat16 gradient of a strided kernel wrong on tiny maps
    fusable: bool = False  # `fused_lenet` has a faster form of it
    own_code: bool = False  # it runs the user's code, which may call view() and so needs the usual memory layout
    smoothed: bool = False  # it answers by a vote of noisy copies, each of which is tested against the threshold


class EarlierShore(Record):
    """A model as it was before its shore was moved."""

    weights_hash: str  # then
    moved_to: str  # and after the move
    scale: tuple[FiniteFloat, ...]  # the values of its head's `shore_weight`
    calibrated: dict[str, float]
    results: dict[str, FiniteFloat]


class Provenance(Record):
    """The parts of a card's `recipe` that are read again. The rest is only a record."""

    model_config = ConfigDict(extra="ignore")

    adopted: str | None = None  # the network's name
    model_labelled: bool = False  # its images' labels are its own answers, and agreeing with those is no accuracy
    epochs: int | None = None  # of an adopted network: for so long its last layer was trained
    rejected: float | None = None  # the share of familiar images that its first shore was set to leave at sea
    shore_images: int | None = None  # how many set that shore, where those were not just the validation images
    calibrated: dict[str, float] = {}  # how the shore was last moved
    earlier_shores: tuple[EarlierShore, ...] = ()  # from the oldest
    lapsed_error: float | None = None  # the error rate that the model it was made from had promised
    lapsed_miss: float | None = None  # likewise the share of misses
    added_classes: tuple[str, ...] = ()
    fault_kinds: tuple[str, ...] = ()  # of a model of one class: the others in its test split, which are its outliers
    interval: dict[str, Any] | None = None  # the settings of interval training, which builds it for L∞
    published_sha256: str | None = None  # of the downloaded weights that shipped islands were fitted to

    @property
    def moves(self) -> list[dict[str, float]]:
        """How the shore was moved each time, from the first."""
        return list(filter(None, [*(each.calibrated for each in self.earlier_shores), self.calibrated]))


class Card(Record):
    data: str
    title: str | None = None  # of data that is not one of the named sets
    method: str
    classes: Annotated[tuple[str, ...], Field(min_length=1)]
    shape: tuple[PositiveInt, PositiveInt, PositiveInt]  # C, H, W
    preparation: Preparation
    # How much of a photo's shorter side is kept, or the resize and crop of the library that trained the network.
    crop: Annotated[float, Field(gt=0, le=1)] | LibraryTransform = 1.0
    sample_range: SampleRange | None = None  # black and white in the training files, where they were deeper than 8 bits
    architecture: Architecture
    seed: int = 0
    recipe: dict[str, Any] = {}
    results: dict[str, FiniteFloat] = {}

    @field_validator("recipe")
    @classmethod
    def _readable(cls, recipe: dict[str, Any]) -> dict[str, Any]:
        Provenance.model_validate(recipe)
        return recipe

    @property
    def provenance(self) -> Provenance:
        return Provenance.model_validate(self.recipe)

    @property
    def model_labelled(self) -> bool:
        return self.provenance.model_labelled

    @property
    def norms(self) -> tuple[str, ...]:
        """Those in which its radii are given unasked: L2, and the one that it was built for."""
        return ("l2", "linf") if self.provenance.interval else ("l2",)

    def earlier_hashes(self, weights_hash: str) -> list[str]:
        """Of the models that differ from these weights only in their shore, from the newest."""
        found = [weights_hash]
        for earlier in reversed(self.provenance.earlier_shores):
            if earlier.moved_to != found[-1]:
                break
            found.append(earlier.weights_hash)
        return found[1:]
