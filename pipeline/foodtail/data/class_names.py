"""Class names: when two spellings are one class, and how a label reads as words."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache

from foodtail.core.console import format_truncated_list
from foodtail.core.errors import FoodtailError

# The number of `0.5 l milk` or `2% milk` is a quantity, not an index.
INDEXED = re.compile(r"(\d+)(?![.,/]\d|\s*%)[\W_]+(.+)")
NUMBER = re.compile(r"-?\d+(\.\d+)?")
PLACEHOLDER = re.compile(
    r"(class|cls|label|category|cat|id|item|food|dish|product|sku|type|[a-z])?[\W\d]*\d[\W\d]*[a-z]?"
    r"|(class|label|category) [a-z]|[a-z]"
)
MIN_FUZZY_LENGTH = 4  # shorter names differ in one letter by chance


@lru_cache(maxsize=2**16)
def get_class_key(name: str) -> str:
    """Return one key for `Pad Thai`, `pad_thai` and `PadThai`, and for any accent encoding."""
    words = " ".join(_split_words(name)).casefold()
    return re.sub(r"(?<!\d) | (?!\d)", "", words)  # 1_12 is not 11_2


def get_number_key(name: str) -> str:
    """Return one key for `01`, `1` and `1.0`, and the class key of any other name."""
    if not NUMBER.fullmatch(name):
        return get_class_key(name)
    return re.sub(r"^0+(?=\d)", "", name.rstrip("0").rstrip(".") if "." in name else name)


def is_number(name: str) -> bool:
    return bool(NUMBER.fullmatch(name))


def unify_class_names(
    names: Iterable[str], distinct_sets: Iterable[Collection[str]] = ()
) -> dict[str, str]:
    """Map each spelling to the first spelling of its class.

    `012_pad_thai` is `pad_thai` too, unless that name also occurs with another index, or one of
    `distinct_sets`, such as the labels of one split, contains both.
    """
    keys = {name: get_class_key(name) for name in names}
    indexed_keys = defaultdict(set)
    for name, key in keys.items():
        if (match := INDEXED.fullmatch(name)) and match[1][0] == "0" and not match[2].isdigit():
            indexed_keys[get_class_key(match[2])].add(key)
    bare_keys = {group.pop(): bare for bare, group in indexed_keys.items() if len(group) == 1}
    for labels in distinct_sets if bare_keys else ():
        label_keys = set(map(get_class_key, labels))
        bare_keys = {key: bare for key, bare in bare_keys.items() if not {key, bare} <= label_keys}
    first_spellings: dict[str, str] = {}
    return {
        name: first_spellings.setdefault(
            bare_keys.get(key, key), unicodedata.normalize("NFC", name)
        )
        for name, key in keys.items()
    }


def match_class_names(names: Iterable[str], labels: Collection[str]) -> dict[str, str]:
    """Map those of `names` that denote one of the distinct `labels` to that label.

    Besides other spellings, `1` matches `01`, whose zero a spreadsheet drops.
    """
    names = list(names)
    spellings = unify_class_names([*labels, *names], [labels, names])
    label_by_spelling = {spellings[label]: label for label in labels}
    number_counts = Counter(map(get_number_key, labels))
    label_by_number = {
        key: label for label in labels if number_counts[key := get_number_key(label)] == 1
    }
    return {
        name: label
        for name in names
        if (
            label := label_by_spelling.get(spellings[name])
            or label_by_number.get(get_number_key(name))
        )
    }


def find_near_matches(names: Iterable[str], labels: Iterable[str]) -> dict[str, str]:
    """Map those of `names` that resemble one of `labels` to that label.

    Names resemble each other if they differ in accents, punctuation, word order, an index, a
    plural or one letter. Any two codes do, because a spreadsheet turns 1-2 into a date.
    """
    label_by_variant = {
        variant: label for label in sorted(labels) for variant in _list_variants(label)
    }
    return {
        name: label_by_variant[min(shared)]
        for name in names
        if (shared := label_by_variant.keys() & _list_variants(name))
    }


def look_up_by_class(labels: Sequence[str], table: Mapping[str, float], what: str) -> list[float]:
    """Return the value of each label in `table`, in any spelling. `what` names it in errors."""
    matches = match_class_names(table, set(labels))
    values = {label: table[name] for name, label in matches.items()}
    if len(values) < len(matches) or len(set(map(get_class_key, table))) < len(table):
        raise FoodtailError(f"{what} has one class under two spellings.")
    if missing := sorted(set(labels) - values.keys()):
        raise FoodtailError(f"{what} has no entry for {format_truncated_list(missing)}.")
    return [values[label] for label in labels]


def normalize_class_names(labels: Sequence[str]) -> list[str]:
    """Return the labels as a text encoder should read them.

    A leading number is dropped as an index if it is zero-padded or every label has one, unless
    it distinguishes two classes. In `7_up` it stays.
    """
    matches = [INDEXED.fullmatch(label) for label in labels]
    are_all_indexed = all(matches)
    names = [
        match[2] if match and (are_all_indexed or match[1][0] == "0") else label
        for label, match in zip(labels, matches, strict=True)
    ]
    counts = Counter(get_class_key(name) for name, _ in set(zip(names, labels, strict=True)))
    return [
        " ".join(_split_words(name if counts[get_class_key(name)] == 1 else label)).lower()
        for name, label in zip(names, labels, strict=True)
    ]


def is_placeholder_name(normalized_name: str) -> bool:
    """Return whether a name is only a number or a code, such as `class 17` or `n07873807`."""
    return bool(PLACEHOLDER.fullmatch(normalized_name))


def _list_variants(name: str) -> set[str]:
    """Return reduced forms of `name`, of which two similar names share at least one."""
    words = re.findall(
        r"[^\W_]+",
        unicodedata.normalize("NFKD", " ".join(_split_words(name)))
        .translate(dict.fromkeys(range(0x300, 0x370)))
        .casefold(),
    )
    if re.fullmatch(r"[\W\d]*\d[\W\d]*([eE]\+\d+|[A-Z][a-z]{2})?|[A-Z][a-z]{2}-\d+", name):
        return {"#", get_number_key(name)}
    variants = {get_number_key(words[0])} if words and words[0].isdigit() else set()
    words = [word for word in words if word != "and"]
    for kept_words in (words, words[1:] if variants else words):
        stem = "".join(re.sub(r"(ie|e)?s$|[ey]$", "", word) for word in kept_words)
        key = "".join(kept_words)
        variants |= {key, "".join(sorted(kept_words)), *([stem] if len(stem) > 2 else [])}
        if len(key) >= MIN_FUZZY_LENGTH:
            variants |= {key[:index] + key[index + 1 :] for index in range(len(key))}
    return variants - {""}


def _split_words(name: str) -> list[str]:
    name = unicodedata.normalize("NFKC", name)
    separated = "".join(
        f" {letter}" if letter.isupper() and previous.islower() else letter
        for previous, letter in zip(" " + name, name, strict=False)
    )
    return re.sub(r"[_-]", " ", separated).split() or [name]
