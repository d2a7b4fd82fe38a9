"""Schema of the `phase1` and `phase2` sections of params.yaml."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from foodtail.config.method_spec import MethodSpec
from foodtail.config.methods import get_method_spec
from foodtail.config.section import (
    Background,
    Count,
    Fraction,
    NonNegative,
    PartnerPool,
    Positive,
    Section,
    Undersampling,
)


class Phase1Params(Section):
    method: str
    """Training method: `name_anchored` (the linear probe), the name of a built-in SGD method, or
    `module:Class` for an external one."""
    options: dict[str, float] | None
    """Overrides of the method's hyperparameters, such as `{gamma: 1}` for `focal`."""
    epochs: Count
    """Number of epochs. For `name_anchored`, the maximum number of L-BFGS iterations."""
    tune: bool
    """`name_anchored`: use cross-validation to rescale the two logit terms, calibrate the
    probabilities and set the out-of-distribution threshold."""
    skip_wrong_labels: bool
    """`name_anchored` with `tune`: exclude probable label errors from phase I."""
    name_scale: NonNegative
    """`name_anchored`: scale of the zero-shot logits, which come from the class names."""
    photo_scale: Positive
    """`name_anchored`: scale of the logits that are learned from the images."""
    caption_weight: NonNegative
    """`name_anchored`: weight of the caption embedding that is added to the image embedding."""
    weight_penalty: NonNegative
    """`name_anchored`: L2 penalty on the weights, in both phases."""
    bias_penalty: NonNegative
    """`name_anchored`: L2 penalty on the biases, in both phases."""
    whitening: Annotated[float, Field(ge=0, lt=1)]
    """`name_anchored`: strength of within-class whitening of the embeddings. 0 disables it."""
    batch_size: Count
    """SGD methods: images per step, summed over all processes."""
    web_batch_size: Count | None
    """SGD methods: web images added to each step. Null samples both domains as one set."""
    learning_rate: Positive
    """SGD methods: initial learning rate, which then follows a cosine decay."""
    momentum: Annotated[float, Field(ge=0, lt=1)]
    """SGD methods: momentum, in both phases."""
    weight_decay: NonNegative
    """SGD methods: weight decay, in both phases."""
    min_crop: Annotated[float, Field(gt=0, le=1)]
    """Fine-tuning: minimum area of a random resized crop, as a fraction of the image."""
    projection: Annotated[int, Field(ge=1, le=2**14)] | None
    """SGD methods: width of a tanh projection layer before the last layer. Null omits it."""
    alignment_weight: NonNegative
    """SGD methods with captions: weight of the triplet loss between images and captions."""
    alignment_margin: NonNegative
    """SGD methods with captions: margin of that triplet loss."""
    alignment_target: Literal["learned", "frozen"]
    """SGD methods with captions: the caption embedding in that triplet loss. `learned` is the
    trained caption encoder's. `frozen` is that of the sentence encoder `model.caption_encoder`."""
    fuse_title: bool
    """SGD methods with captions: add the title's embedding to the image embedding."""
    fuse_ingredients: bool
    """SGD methods with captions: add the ingredients' embedding to the image embedding."""

    @property
    def spec(self) -> MethodSpec:
        return get_method_spec(self.method)

    @model_validator(mode="after")
    def _check_method_options(self) -> Self:
        self.spec.check_options(self.method, self.options or {})
        return self


class Phase2Params(Section):
    enabled: bool
    """Run phase II. If false, the final model is phase I's."""
    epochs: Count
    """Number of epochs. After an SGD method, each has as many images as the unbalanced set."""
    batch_size: Count
    """Images per step, summed over all processes."""
    learning_rate: Positive
    """Initial learning rate, which then follows a cosine decay. After `name_anchored` the optimizer
    is Adam, and this rate is divided by the number of steps in an epoch."""
    initialization: Literal["phase1", "pretrained"]
    """Initial weights: phase I's, or the pretrained encoder's with a new head. `pretrained` needs
    `model.trained` and a `share` of 1."""
    features: Literal["phase1", "pretrained"]
    """Model whose embeddings are used for herding and partner similarity."""
    undersampling: Undersampling
    """How head classes are reduced to the mean class size. `nearest` keeps the images nearest to
    the class mean, and `icarl` keeps their running mean nearest to it."""
    distillation_weight: NonNegative
    """Weight of the distillation loss on the retained head images. Phase I is the teacher."""
    temperature: Positive
    """Softmax temperature of the distillation loss."""
    oversampling: bool
    """Oversample tail classes to the mean class size."""
    k: Annotated[int, Field(ge=0, le=100)]
    """Number of head images that CutMix mixes into each oversampled tail image, at most
    `partner_batch`. 0 repeats the tail image unmixed."""
    mix_probability: Fraction
    """Probability that an oversampled tail image is mixed, and not repeated unmixed."""
    partner: Literal["similar", "random"]
    """How those head images are selected: by embedding similarity, or at random."""
    partner_pool: PartnerPool
    """Head images to select from: those that undersampling removed, or those that it kept."""
    partner_batch: Count
    """Number of head images sampled as candidates, of which the `k` most similar are selected."""
    background: Background
    """`head` pastes a square of the tail image on the head images. `tail` pastes a square of each
    head image on the tail image."""
    min_box: Annotated[float, Field(ge=0, lt=1)]
    """Minimum side of a square of the tail image that stays visible, as a fraction of the image
    size. It is at least one pixel, or one cell of a frozen encoder's grid."""
    mixed_labels: Literal["area", "tail"]
    """Label of a mixed image: each source's label weighted by its area, or the tail label only."""
    share: Fraction | Literal["auto"]
    """Weight of phase II when the two phases' weights are interpolated into the final model. `auto`
    selects it by cross-validation after `name_anchored`, and is 0.5 after any other method."""

    @model_validator(mode="after")
    def _check_partner_count(self) -> Self:
        if self.k > self.partner_batch:
            raise ValueError(f"phase2.k can be at most phase2.partner_batch ({self.partner_batch})")
        return self
