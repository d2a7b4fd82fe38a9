"""Match the classes of a saved model to another list of classes."""

from collections import Counter
from collections.abc import Collection

from foodtail.data.class_names import get_class_key, is_number, match_class_names
from foodtail.data.readers.class_list import ClassList


def list_aliases(details: ClassList, label: str) -> list[str]:
    """Return the display name and the other names that classes.csv gives to `label`."""
    entry = details.get(label)
    return list(filter(None, (entry.display_name, *entry.other_names))) if entry else []


def index_aliases(details: ClassList) -> dict[str, str]:
    """Map the class key of each alias that belongs to a single class to that class."""
    aliases = {
        (get_class_key(name), label) for label in details for name in list_aliases(details, label)
    }
    alias_counts = Counter(key for key, _ in aliases)
    return {key: label for key, label in aliases if alias_counts[key] == 1}


def translate_classes(
    classes: list[str], details: ClassList, labels: Collection[str], label_details: ClassList
) -> list[str]:
    """Return the one of `labels` that each of `classes` denotes, or else the class itself.

    Spelling decides first, then an alias on either side, so merged classes map to one label.
    For a number an alias decides first, because the classes may have been renumbered.
    """
    label_by_class = match_class_names(classes, labels)
    label_by_key = index_aliases(label_details) | {get_class_key(label): label for label in labels}

    def translate_class(name: str) -> str:
        own_match = label_by_class.get(name) or label_by_key.get(get_class_key(name))
        alias_keys = map(get_class_key, list_aliases(details, name))
        alias_match = next(filter(None, map(label_by_key.get, alias_keys)), None)
        return (alias_match or own_match if is_number(name) else own_match or alias_match) or name

    return list(map(translate_class, classes))
