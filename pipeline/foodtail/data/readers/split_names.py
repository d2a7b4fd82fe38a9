"""Recognition of train, val and test in cells, file names and directory names."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from foodtail.data.readers.listing import Parts

UNLABELED = "unlabelled"
TRAINVAL = "trainval"  # train, unless another annotation assigns the image to val
SPLIT_WORDS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "dev", "validate"),
    "test": ("test", "tests", "testing", "eval", "evaluation"),
    TRAINVAL: ("trainval",),
    UNLABELED: ("unlabeled", "unlabelled", "pred", "predict", "prediction", "predictions"),
}
SPLIT_BY_WORD = {word: split for split, words in SPLIT_WORDS.items() for word in words}
CONTAINER_WORDS = "images?|imgs?|photos?|pictures?|pics|jpegimages|data|dataset|set|files|split"


class SplitPath(NamedTuple):
    split: str | None
    levels: tuple[int, ...]  # indices of the path's components that are not split names


def split_words(name: str) -> list[str]:
    """Return the lowercase words of `name`: foodTrain_2 gives food and train."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


@lru_cache(maxsize=4096)
def parse_split(name: str) -> str | None:
    """Return the split that all of `name` denotes, as `Training` and `test_set` do."""
    word = re.sub(rf"({CONTAINER_WORDS}|list|labels|ids)$", "", re.sub(r"[ _-]", "", name.lower()))
    return SPLIT_BY_WORD.get(word)


def find_split_word(name: str) -> str | None:
    """Return the split that `name` mentions, as `food_train` and `val2017` do."""
    splits = {split for word in split_words(name) if (split := parse_split(word))}
    if UNLABELED in splits:
        return UNLABELED
    if splits == {"train", "val"}:
        return TRAINVAL
    return splits.pop() if len(splits) == 1 else None


def find_path_splits(directories: Iterable[Parts]) -> dict[Parts, SplitPath]:
    """Return the split that each directory's path states. The innermost split name wins."""
    directories = list(directories)
    children: defaultdict[Parts, set[str]] = defaultdict(set)
    for parts in directories:
        for depth, name in enumerate(parts):
            children[parts[:depth]].add(name)
    split_children = {parent: _find_sibling_splits(names) for parent, names in children.items()}
    result = {}
    for parts in directories:
        split, levels = None, []
        for depth, name in enumerate(parts):
            stated = split_children[parts[:depth]].get(name)
            # seg_train/seg_train/ repeats its split.
            if stated or (split and name == parts[depth - 1]):
                split = stated or split
            else:
                levels.append(depth)
        result[parts] = SplitPath(split, tuple(levels))
    return result


def find_compound_labels(names: Iterable[str]) -> dict[str, str]:
    """Return the class of each name like pizza_train, if two classes each have several splits."""
    words = "|".join(SPLIT_BY_WORD)
    pattern = re.compile(rf"^({words})[ _.-]+|[ _.-]+({words})$", re.IGNORECASE)
    labels = {name: label for name in names if (label := pattern.sub("", name, count=1)) != name}
    labels = {name: label for name, label in labels.items() if not parse_split(name)}
    repeated_count = sum(count > 1 for count in Counter(labels.values()).values())
    return labels if repeated_count > 1 else {}


def find_file_name_splits(names: Iterable[str]) -> dict[str, str]:
    """Return each name's split if all are like train_1.jpg and test_2.jpg, and else nothing."""
    splits = {}
    for name in names:
        prefix = re.match(r"[A-Za-z]+(?=[\W_\d])", name)
        if not prefix or (split := parse_split(prefix[0])) not in ("train", "val", "test"):
            return {}
        splits[name] = split
    return splits if len(set(splits.values())) > 1 else {}


def _find_sibling_splits(names: set[str]) -> dict[str, str]:
    """Return the names that are splits. `test_kitchen` is one only among other splits."""
    exact = {name: split for name in names if (split := parse_split(name))}
    mentioned = {name: split for name in names if (split := find_split_word(name))} | exact
    # foodtrain and foodtest differ only in a split's name.
    for name in names - mentioned.keys():
        if "train" in name.lower():
            for word in ("test", "val", "valid", "validation"):
                if (sibling := re.sub("(?i)train(ing)?", word, name)) in names:
                    mentioned |= {name: "train", sibling: SPLIT_BY_WORD[word]}
    are_splits = len(set(mentioned.values())) > 1 and 2 * len(mentioned) >= len(names)
    return mentioned if are_splits else exact
