"""Selection of the cache that gives a checkpoint's image features."""

from foodtail.encoders.cached.backbone import CachedBackbone
from foodtail.encoders.cached.encoder import CachedEncoder
from foodtail.encoders.checkpoint import Checkpoint
from foodtail.encoders.encoder import open_encoder
from foodtail.encoders.spec import BackboneSpec, EncoderSpec, is_image_text


def open_cached_encoder(
    checkpoint: Checkpoint, spec: EncoderSpec, backbone: BackboneSpec | None
) -> CachedEncoder | CachedBackbone:
    """Open the pretrained encoder. `backbone` is None unless the project fine-tunes it."""
    if backbone is None or is_image_text(checkpoint, is_trained=True):
        return CachedEncoder(open_encoder(checkpoint, spec))
    return CachedBackbone(checkpoint, backbone, spec.precision)
