import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from foodtail.data.class_names import (
    get_class_key,
    is_placeholder_name,
    look_up_by_class,
    normalize_class_names,
    unify_class_names,
)


def test_unify_class_names_maps_spellings_to_first():
    assert set(unify_class_names(["Pad Thai", "pad_thai", "pad-thai", "PadThai"]).values()) == {
        "Pad Thai"
    }
    assert set(unify_class_names([unicodedata.normalize("NFD", "phở"), "Phở"]).values()) == {"phở"}


def test_unify_class_names_keeps_different_classes():
    names = ["pate", "pâté", "1_12", "11_2", "寿司", "饺子", "_", "__"]
    assert list(unify_class_names(names).values()) == names


def test_normalize_class_names_returns_words():
    actual = normalize_class_names(["TacosAlPastor", "012_pad_thai", "7_up", "寿司"])
    assert actual == ["tacos al pastor", "pad thai", "7 up", "寿司"]
    assert normalize_class_names(["1_idli", "12. dosa"]) == ["idli", "dosa"]


@given(st.text(min_size=1))
def test_get_class_key_ignores_accent_encoding(name):
    assert get_class_key(unicodedata.normalize("NFD", name)) == get_class_key(name)


def test_unify_class_names_drops_index_unless_it_distinguishes():
    assert set(unify_class_names(["012_pad_thai", "Pad Thai"]).values()) == {"012_pad_thai"}
    names = ["01_soup", "02_soup", "soup", "7_up", "up"]
    assert list(unify_class_names(names).values()) == names


def test_is_placeholder_name_detects_codes():
    codes = ["class_17", "Class17", "17", "n07873807", "label-3", "class_b", "12_04", "A"]
    names = ["7_up", "chicken_65", "pho", "寿司", "粥", "a1_sauce", "dish_of_the_day"]
    assert all(map(is_placeholder_name, normalize_class_names(codes)))
    assert not any(map(is_placeholder_name, normalize_class_names(names)))


def test_unify_class_names_keeps_indexed_and_bare_names_of_one_split():
    names = ["01_soup", "soup"]
    assert list(unify_class_names(names, [names]).values()) == names
    assert look_up_by_class(names, {"soup": 1, "01 Soup": 2}, "the table") == [2, 1]


def test_quantities_are_not_indices():
    names = ["0% yoghurt", "yoghurt", "0.5% milk", "5% milk", "0.5 l cola", "5 l cola"]
    assert list(unify_class_names(names).values()) == names
    assert normalize_class_names(names) == names
    assert normalize_class_names(["6_inch_sub", "12_inch_sub"]) == ["6 inch sub", "12 inch sub"]
