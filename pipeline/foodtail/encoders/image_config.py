"""The input size and normalization that a checkpoint's timm or preprocessor config specifies."""

from collections.abc import Sequence

from foodtail.core.errors import FoodtailError
from foodtail.encoders.checkpoint import Checkpoint


def find_image_size(checkpoint: Checkpoint, keys: Sequence[str] = ("size",)) -> int | None:
    """Return the size in pixels under the first of the preprocessor's `keys` that gives one."""
    if checkpoint.is_timm:
        sizes = [checkpoint.config["pretrained_cfg"].get("input_size")]
    else:
        sizes = [checkpoint.preprocessing.get(key) for key in keys]
    for value in sizes:
        match value:
            case int(size) | {"height": int(size)} | {"shortest_edge": int(size)} | [*_, int(size)]:
                return size
    return None


def read_image_size(checkpoint: Checkpoint, setting: str, keys: Sequence[str] = ("size",)) -> int:
    """Call `find_image_size`, and raise an error that names `setting` if there is no size."""
    if size := find_image_size(checkpoint, keys):
        return size
    raise FoodtailError(
        f"The model {checkpoint.name} has no image size in its preprocessor config. "
        f"Set {setting} in params.yaml."
    )


def read_normalization(checkpoint: Checkpoint) -> tuple[list[float], list[float]]:
    """Return the mean and the standard deviation of each RGB channel, for values in [0, 1]."""
    if checkpoint.is_timm:
        config, keys = checkpoint.config["pretrained_cfg"], ("mean", "std")
    else:
        config, keys = checkpoint.preprocessing, ("image_mean", "image_std")
    mean, std = (config.get(key) for key in keys)
    if missing := [key for key in keys if config.get(key) is None]:
        if config.get("do_normalize") is not False:
            raise FoodtailError(
                f"The model {checkpoint.name} has no {' or '.join(missing)} in its preprocessor "
                "config. Add the values to a local copy of the model, or choose another model."
            )
        mean, std = 0.0, 1.0
    return _expand_to_channels(mean), _expand_to_channels(std)


def _expand_to_channels(value: float | list[float]) -> list[float]:
    return value if isinstance(value, list) else [value] * 3
