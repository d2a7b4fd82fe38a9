import pytest

from foodtail.data.readers.class_list import ClassDetails
from foodtail.evaluation.class_matching import translate_classes


def create_details(aliases):
    return {label: ClassDetails(other_names=names) for label, names in aliases.items()}


@pytest.mark.parametrize(
    ("classes", "aliases", "labels", "label_aliases", "expected"),
    [
        (["pad_thai", "soup"], {}, ["Pad Thai"], {}, ["Pad Thai", "soup"]),
        (["chips"], {}, ["fries"], {"fries": ["chips"]}, ["fries"]),
        (["chips"], {"chips": ["fries"]}, ["fries"], {}, ["fries"]),
        (["donut", "doughnut"], {}, ["donut"], {"donut": ["doughnut"]}, ["donut", "donut"]),
        (["salad"], {"salad": ["greens"]}, ["salad", "greens"], {}, ["salad"]),
        (["curry"], {}, ["dal", "korma"], {"dal": ["curry"], "korma": ["curry"]}, ["curry"]),
        (
            ["0", "1"],
            {"0": ["pie"], "1": ["ham"]},
            ["0", "1"],
            {"1": ["pie"], "0": ["ham"]},
            ["1", "0"],
        ),
        (["0", "1"], {}, ["00", "01"], {}, ["00", "01"]),
    ],
    ids=[
        "spelling",
        "new alias",
        "old alias",
        "merged",
        "name first",
        "split",
        "renumbered",
        "zeros",
    ],
)
def test_translate_classes(classes, aliases, labels, label_aliases, expected):
    details, label_details = create_details(aliases), create_details(label_aliases)
    assert translate_classes(classes, details, labels, label_details) == expected
