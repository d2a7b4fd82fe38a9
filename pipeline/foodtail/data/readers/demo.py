"""The demo's synthetic images: twelve dishes, as clean web images and as noisy phone images.

They let every stage run without a data set. Accuracy on them is not a benchmark.
"""

import math
import random
from collections.abc import Callable
from pathlib import Path

from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from foodtail.core.digests import hash_file
from foodtail.core.locations import get_download_directory
from foodtail.data.readers.workspace import build_directory_once

IMAGE_SIZE = 448
IMAGES_PER_CLASS = {"web": 2, "phone/train": 16, "phone/test": 4}
BACKGROUND_COLORS = ("#6b4226", "#3d4a57", "#8a6f4d", "#2f4f3f", "#7a3b3b", "#55505e")


class Canvas:
    """Draws on a transparent square with coordinates from -100 to 100."""

    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.image = Image.new("RGBA", (IMAGE_SIZE, IMAGE_SIZE))
        self.draw = ImageDraw.Draw(self.image)

    def add_oval(self, color: str, rx: float, ry: float = 0, x: float = 0, y: float = 0) -> Canvas:
        self.draw.ellipse(self._get_box(x, y, rx, ry or rx), color)
        return self

    def add_bar(self, color: str, rx: float, ry: float, x: float = 0, y: float = 0) -> Canvas:
        self.draw.rounded_rectangle(
            self._get_box(x, y, rx, ry), min(rx, ry) * IMAGE_SIZE / 250, color
        )
        return self

    def add_dots(
        self, colors: str, count: int, size: float, max_radius: float, min_radius: float = 0
    ) -> Canvas:
        """Scatter `count` dots over the ring between the two radii."""
        for _ in range(count):
            angle, distance = (
                self.rng.uniform(0, math.tau),
                self.rng.uniform(min_radius**2, max_radius**2) ** 0.5,
            )
            x, y = distance * math.cos(angle), distance * math.sin(angle)
            self.add_oval(
                self.rng.choice(colors.split()), size, size * self.rng.uniform(0.6, 1), x, y
            )
        return self

    def for_each(self, draw: Callable[[int], object], indices: range) -> Canvas:
        for index in indices:
            draw(index)
        return self

    def _get_box(self, x: float, y: float, rx: float, ry: float) -> list[float]:
        return [(edge + 100) * IMAGE_SIZE / 200 for edge in (x - rx, y - ry, x + rx, y + ry)]


def _draw_soup(s: Canvas, color: str) -> Canvas:
    s.add_oval("#35608f", 78).add_oval("white", 72).add_oval(color, 64).add_oval(
        "#fbeedd", 14
    ).add_oval(color, 9)
    return s.add_bar("silver", 30, 4, 66, 20).add_oval("silver", 15, 10, 36, 20)


def _draw_maki(s: Canvas, x: int, y: int) -> Canvas:
    x, y = x + s.rng.randint(-6, 6), y + s.rng.randint(-9, 9)
    s.add_oval("#15251b", 24, x=x, y=y).add_oval("#fffdf4", 20, x=x, y=y)
    return s.add_oval("#f97c4b", 8, x=x + 2, y=y).add_oval("#7fb241", 5, x=x - 7, y=y + 4)


# fmt: off
DISHES: dict[str, Callable[[Canvas], Canvas]] = {
    "pizza": lambda s: s.add_oval("#d59a4e", 82).add_oval("#c8401f", 72).add_oval("#f6d465", 67)
        .add_dots("#b3261e", 12, 10, 56).add_dots("#2f7d32 #222222", 14, 3, 60),
    "hamburger": lambda s: s.add_oval("#d98f3b", 62, 42, y=-12).add_dots("#fff3d0", 20, 2, 46)
        .add_bar("#d98f3b", 60, 13, y=42).add_bar("#4e2a16", 65, 11, y=23)
        .add_bar("#ffc928", 64, 4, y=11).add_bar("#d93025", 59, 5, y=4)
        .for_each(lambda x: s.add_oval("#58a832", 11, 6, x, -3), range(-56, 60, 14)),
    "hot_dog": lambda s: s.add_bar("#e0a85c", 68, 30).add_bar("#f3d7a0", 64, 18)
        .add_bar("#a8402a", 82, 13)
        .for_each(lambda x: s.add_oval("#ffd400", 3, 3, x, 6 * math.sin(x / 5)), range(-60, 60)),
    "sushi": lambda s: s
        .for_each(lambda i: _draw_maki(s, i % 3 * 51 - 51, i // 3 * 52 - 26), range(6))
        .add_bar("#8a5a2b", 80, 2, y=60).add_bar("#8a5a2b", 80, 2, y=68),
    "doughnut": lambda s: s.add_oval("#d9a05b", 66).add_oval("#f48fb1", 58).add_oval("#d9a05b", 25)
        .add_oval("white", 18).add_dots("white #42a5f5 #ffee58 #66bb6a", 60, 2.5, 54, 29),
    "bagel": lambda s: s.add_oval("#b9772f", 66).add_oval("#d69a4c", 57).add_oval("#b9772f", 22)
        .add_oval("white", 14).add_dots("#fff1cf #fff1cf #2b2118", 150, 1.6, 58, 25),
    "pancakes": lambda s: s.for_each(lambda y: s.add_oval("#f0cf8a", 66, 28, y=y)
        .add_oval("#cf8a35", 63, 23, y=y - 4), range(36, -24, -14))
        .add_oval("#8a4a12", 38, 13, y=-24).add_bar("#8a4a12", 4, 22, 22, 0)
        .add_bar("#ffe97a", 12, 7, y=-28),
    "waffle": lambda s: s.add_bar("#e6b25c", 66, 66)
        .for_each(lambda i: s.add_bar("#b4772a", 8, 8, i % 5 * 22 - 44, i // 5 * 22 - 44),
                  range(25))
        .add_dots("#3949ab #d32f2f", 5, 6, 40),
    "fried_egg": lambda s: s.add_oval("#33363a", 82).add_dots("#fffdf5", 12, 34, 32)
        .add_oval("#fffdf5", 44).add_oval("#ffb300", 23).add_oval("#ffe082", 5, x=-8, y=-8)
        .add_dots("#333333", 12, 0.9, 50),
    "salad": lambda s: s.add_oval("#a9713a", 80).add_dots("#2e7d32 #66bb6a #9ccc65", 110, 13, 60)
        .add_dots("#e53935", 7, 8, 54).add_dots("#fffde7 #4a2c4a", 12, 4, 54),
    "tomato_soup": lambda s: _draw_soup(s, "#cf3a22").add_dots("#2e7d32", 4, 6, 22),
    "pumpkin_soup": lambda s: _draw_soup(s, "#ee8f22").add_dots("#5d6b2f", 12, 3, 34),
}
# fmt: on


def generate_directory() -> Path:
    """Return the directory of the images, which are drawn once for each version of this file."""
    return build_directory_once(
        get_download_directory() / f"demo-{hash_file(__file__).hex()[:8]}", _write_images
    )


def draw_image(dish: str, style: str, index: int) -> Image.Image:
    rng = random.Random(f"{dish}/{style}/{index}")
    plate = DISHES[dish](Canvas(rng).add_oval("#d8d8d8", 96).add_oval("white", 90)).image
    if style == "web":
        plate = plate.rotate(rng.uniform(-10, 10), Image.Resampling.BICUBIC)
        return Image.alpha_composite(Image.new("RGBA", plate.size, "white"), plate).convert("RGB")
    table = Canvas(rng).add_bar(rng.choice(BACKGROUND_COLORS), 200, 200)
    table.add_dots("#c9b79c #20242a #9c3d3d #dfe6ee #4f7a9c", 9, rng.uniform(12, 26), 130, 70)
    size = [int(IMAGE_SIZE * rng.uniform(0.55, 0.95)) for _ in range(2)]
    plate = plate.rotate(rng.uniform(-40, 40), Image.Resampling.BICUBIC).resize((size[0], size[1]))
    left, top = (rng.randint(-40, IMAGE_SIZE + 40 - length) for length in size)
    table.image.paste(plate, (left, top), plate)
    table.add_dots("#c9b79c #20242a #dfe6ee", 4, 26, 70, 15)  # occlusions
    warm = Image.blend(
        table.image.convert("RGB"), Image.new("RGB", (IMAGE_SIZE, IMAGE_SIZE), "#c87820"), 0.2
    )
    dim = ImageEnhance.Brightness(warm).enhance(rng.uniform(0.4, 0.75))
    return dim.filter(ImageFilter.GaussianBlur(rng.uniform(2, 8)))


def _write_images(root: Path) -> None:
    for style, count in IMAGES_PER_CLASS.items():
        for dish in DISHES:
            (root / style / dish).mkdir(parents=True)
            for index in range(count):
                draw_image(dish, style, index).save(root / style / dish / f"{index}.jpg")
