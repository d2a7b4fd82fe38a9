"""Reading every kind of layout. The images are empty files, because readers never open them."""

import json
import re
from pathlib import Path

import pytest

from foodtail.core.errors import FoodtailError
from foodtail.data.readers.class_list import read_class_list
from foodtail.data.readers.entries import LayoutOptions
from foodtail.data.readers.registry import read_dataset
from foodtail.data.readers.workspace import Workspace

# Each image is named after its index here.
ROWS = [
    *(("pho", "train"), ("pad thai", "train"), ("pho", "train"), ("pad thai", "train")),
    *(("pho", "test"), ("pad thai", "test")),
]
UNSPLIT_ROWS = [(label, None) for label, _ in ROWS]
NUMBERS = {"pho": 0, "pad thai": 1}


def format_rows(template):
    return [
        template.format(
            id=index,
            label=label,
            number=NUMBERS[label],
            other=1 - NUMBERS[label],
            split=split,
            Split=split.title(),
            batch=index // 2 % 2,
            is_test=split == "test",
        )
        for index, (label, split) in enumerate(ROWS)
    ]


def write_source(image_template, files=None):
    """Write the images, and `files`: text, or a header and a row template, by path template."""
    contents = dict.fromkeys(format_rows(image_template), "")
    for path_template, content in (files or {}).items():
        if isinstance(content, str):
            contents[path_template] = content
            continue
        *header, row_template = content
        for path, line in zip(format_rows(path_template), format_rows(row_template), strict=True):
            contents[path] = contents.get(path, "".join(f"{row}\n" for row in header)) + line + "\n"
    for path, text in contents.items():
        Path("source", path).parent.mkdir(parents=True, exist_ok=True)
        Path("source", path).write_text(text)


def read_source(name="", **options):
    return read_dataset(Path("source", name), LayoutOptions(**options), Workspace())


def list_rows(name="", **options):
    dataset = read_source(name, **options)
    assert all(entry.label or entry.skip_reason for entry in dataset.entries)
    entries = [entry for entry in dataset.entries if not entry.skip_reason]
    entries.sort(key=lambda entry: re.findall(r"\d+", entry.file)[-1])
    return [(dataset.display_names.get(e.label, e.label), e.split) for e in entries]


@pytest.mark.parametrize(
    "template",
    [
        "a/b c/v2/{split}/{label}/{id}.jpg",
        "my_test_project/{split}/{label}/{id}.jpg",
        "test/{split}/{label}/{id}.jpg",
        "food{Split}/{label}/{id}.jpg",
        "food{split}/{label}/{id}.jpg",
        "{split}2017/{label}/{id}.jpg",
        "seg_{split}/seg_{split}/{label}/{id}.jpg",
        "{split}/images/{label}/{id}.jpg",
        "{split}/batch_{batch}/{label}/{id}.jpg",
        "data/{label}/{label}_{split}/{id}.jpg",
        "{split}/{label}/202{batch}/{id}.jpg",
        "{label}/2024/{split}/{id}.jpg",
        "{label}/{split}_{id}.jpg",
    ],
)
def test_read_dataset_reads_directories(template):
    write_source(template, {"README.md": "# Data", "results.csv": "epoch,loss\n1,0.5\n2,0.4"})
    assert list_rows() == ROWS


@pytest.mark.parametrize(
    "name", ["seg_pred/x/9.jpg", "unlabeled/pho/9.jpg", "test/9.jpg", "test/unknown/9.jpg", "9.png"]
)
def test_read_dataset_leaves_out_unlabeled_directory(name):
    write_source("{split}/{label}/{id}.jpg", {name: ""})
    assert list_rows() == ROWS


@pytest.mark.parametrize("template", ["{label}_{split}/{id}.jpg", "v2/{Split}-{label}/{id}.jpg"])
def test_read_dataset_reads_class_and_split_from_one_name(template):
    write_source(template)
    assert list_rows() == ROWS


def test_read_dataset_keeps_classes_that_contain_split_words():
    write_source(
        "{label}/{id}.jpg",
        {"test_kitchen_pie/6.jpg": "", "Val di Non apple/7.jpg": ""} | {"x/8.jpg": ""},
    )
    assert list_rows()[6:8] == [("test_kitchen_pie", None), ("Val di Non apple", None)]


CSV = "path,label"
FLAT, BY_SPLIT, BY_CLASS = "images/{id}.jpg", "{split}/{id}.jpg", "images/{label}/{id}.jpg"
ANNOTATED_LAYOUTS = {
    "splits in paths": (BY_SPLIT, {"labels.csv": (CSV, "{id}.jpg,{label}")}),
    "untitled split column": (FLAT, {"a.tsv": ("img\tUsage\ty", "{id}.jpg\t{Split}\t{label}")}),
    "boolean split column": (FLAT, {"a.csv": ("name,class,is_test", "{id}.jpg,{label},{is_test}")}),
    "vertex ai": (FLAT, {"a.csv": ("{split},gs://bucket/x/{id}.jpg,{label}",)}),
    "windows paths": (BY_SPLIT, {"a.csv": (CSV, "C:\\me\\{split}\\{id}.JPG,{label}")}),
    "urls": (BY_SPLIT, {"a.csv": ("url,dish", "https://example.com/{id}.jpg?size=2,{label}")}),
    "padded ids": ("{split}/00{id}.png", {"{split}.csv": ("id,target", "{id},{label}")}),
    "lists with spaces": (FLAT, {"{split}_list.txt": ("images/{id}.jpg {label}",)}),
    "label first": (BY_CLASS, {"{split}.lst": ("{number} {label}/{id}.jpg",)}),
    "label first, flat": (
        FLAT,
        {"{split}list.txt": ("{number} images/{id}.jpg",), "foods.txt": "pho\npad thai"},
    ),
    "further numbers": (BY_CLASS, {"{split}.txt": ("{id} {number} 1 {number}",)}),
    "converted images": ("{split}/{id}.png", {"a.csv": ("{id}.jpg {label}",)}),
    "lists without labels": (BY_CLASS, {"meta/{split}.txt": ("{label}/{id}",)}),
    "only a test list": (BY_CLASS, {"test_list.txt": "pho/4.jpg\npad thai/5.jpg"}),
    "labels and split lists": (
        FLAT,
        {"labels.csv": (CSV, "{id}.jpg,{label}"), "splits/{split}.txt": ("{id}.jpg",)},
    ),
    "one-hot": (
        FLAT,
        {"{split}.csv": ("image_id,pho,pad thai,Unlabeled", "{id},{other}.0,{number}.0,0")},
    ),
    "names by line": (
        FLAT,
        {"{split}.txt": ("{id}.jpg {number}",), "classes.txt": "pho\npad thai\n"},
    ),
    "names in json": (
        FLAT,
        {"{split}.csv": (CSV, "{id}.jpg,{number}.0"), "x.json": '{"pad thai": 1, "pho": 0}'},
    ),
    "names in yaml": (
        FLAT,
        {"{split}.csv": (CSV, "{id}.jpg,{number}"), "data.yaml": "names: [pho, pad thai]"},
    ),
    "names in csv": (
        FLAT,
        {"{split}.csv": (CSV, "{id}.jpg,{number}"), "labels.csv": "id,name\n0,pho\n1,pad thai"},
    ),
    "names in a column": (
        FLAT,
        {"{split}.csv": ("file,label,label_name", "{id}.jpg,{number},{label}")},
    ),
    "nested json lines": (
        BY_SPLIT,
        {"a.jsonl": ('{{"image": {{"path": "{id}.jpg"}}, "labels": ["{label}"]}}',)},
    ),
    "table outranks directories": (
        "{split}/kitchen{batch}/{id}.jpg",
        {"a.csv": (CSV, "{split}/kitchen{batch}/{id}.jpg,{label}")},
    ),
    "predictions and credits": (
        "{split}/{label}/{id}.jpg",
        {
            "predictions.csv": (CSV, "{id}.jpg,pho"),
            "sources.csv": ("file,author,width", "{id}.jpg,user{batch},64{batch}"),
        },
    ),
}


@pytest.mark.parametrize("name", ANNOTATED_LAYOUTS)
def test_read_dataset_reads_annotations(name):
    write_source(*ANNOTATED_LAYOUTS[name])
    assert list_rows() == ROWS


LABELS = {f"{index}.jpg": label for index, (label, _) in enumerate(ROWS)}
JSON_CONTENTS = {
    "by image": LABELS,
    "by class": {label: [name for name in LABELS if LABELS[name] == label] for label in NUMBERS},
    "pairs": {"labels": list(LABELS.items())},
    "records by image": {name: {"class": label} for name, label in LABELS.items()},
    "wrapped": {"version": 2, "data": [{"file": name, "tag": LABELS[name]} for name in LABELS]},
    "columns": {"path": dict(enumerate(LABELS)), "label": dict(enumerate(LABELS.values()))},
    "fiftyone": {"classes": [*NUMBERS], "labels": {n[0]: NUMBERS[LABELS[n]] for n in LABELS}},
    "coco": {
        "images": [{"id": name[0], "file_name": name} for name in LABELS],
        "annotations": [{"image_id": n[0], "category_id": NUMBERS[LABELS[n]]} for n in LABELS],
        "categories": [{"id": number, "name": label} for label, number in NUMBERS.items()],
    },
    "label studio": [
        {
            "data": {"image": f"/data/local-files/?d=my%20images/{name}"},
            "annotations": [
                {"was_cancelled": True, "result": [{"value": {"choices": ["other"]}}]},
                {"result": [{"from_name": "kind", "value": {"choices": [label]}}]},
            ],
        }
        for name, label in LABELS.items()
    ],
}


@pytest.mark.parametrize("source", ["", "export.json"])
@pytest.mark.parametrize("name", JSON_CONTENTS)
def test_read_dataset_reads_json_structures(name, source):
    write_source(FLAT, {"export.json": json.dumps(JSON_CONTENTS[name])})
    assert list_rows(source) == UNSPLIT_ROWS


def test_read_dataset_names_numeric_val_labels_like_train_directories():
    images = {f"train/{label}/{index}.jpg": "" for index, (label, _) in enumerate(ROWS[:4])}
    images |= {"test/4.jpg": "", "test/5.jpg": "", "test.txt": "4.jpg 1\n5.jpg 2"}
    write_source(".hidden", images)
    with pytest.raises(FoodtailError, match=r"no name in common.*data\.classes"):
        read_source()
    Path("source/synsets.txt").write_text("Pho\nPad_Thai")
    assert list_rows() == ROWS


@pytest.mark.parametrize("label", ["#N/A", "#REF!", "", "-1", "['pho', 'soup']"])
def test_read_dataset_leaves_out_row_without_single_label(label):
    write_source(FLAT, {"a.csv": (CSV, "{id}.jpg,{label}"), "images/6.jpg": ""})
    with Path("source/a.csv").open("a") as stream:
        stream.write(f'6.jpg,"{label}"\nTotal,7\n')
    assert list_rows("a.csv") == UNSPLIT_ROWS
    assert len(read_source("a.csv").entries) == 7


def test_read_dataset_resolves_repeated_file_name_by_split_and_label():
    write_source("{split}/{label}/1.jpg", {"meta/{split}.csv": (CSV, "1.jpg,{label}")})
    actual = [(Path(e.file).parts[-3:-1], (e.split, e.label)) for e in read_source().entries]
    assert len(actual) == 4
    assert all(directories == row for directories, row in actual)


def test_read_dataset_does_not_substitute_image_with_same_name():
    rows = "/old/a/1.jpg,a\n/old/b/1.jpg,b\n/old/c/1.jpg,c\n/old/a/2.jpg,a"
    write_source(".hidden", {"a/2.jpg": "", "b/1.jpg": "", "labels.csv": rows})
    assert list_rows("labels.csv") == [("b", None), ("a", None)]


AMBIGUOUS_LAYOUTS = {
    "nested classes": (
        "{split}/asian/{label}/{id}.jpg",
        {"train/sweet/9.jpg": ""},
        {"class_level": -1, "exclude": ["sweet"]},
    ),
    "users above classes": ("{split}/chef{batch}/{label}/{id}.jpg", {}, {"class_level": 2}),
    "generated images": (
        "{split}/{label}/{id}.jpg",
        {"train/output/9.jpg": ""},
        {"exclude": ["train/output"]},
    ),
    "directory outside splits": ("{split}/{label}/{id}.jpg", {"x/9.jpg": ""}, {"exclude": ["x"]}),
    "labels in file names": ("{split}/{label}_{id}.jpg", {}, {"label_pattern": "(.+)_"}),
    "two label columns": (
        BY_SPLIT,
        {"a.csv": ("file,x,y", "{id}.jpg,{label},u{batch}")},
        {"label_column": "x"},
    ),
    "two path columns": (
        BY_SPLIT,
        {"a.csv": ("before,after,label", "{id}.jpg,{batch}.jpg,{label}")},
        {"path_column": "before"},
    ),
    "column contradicts paths": (
        BY_SPLIT,
        {"a.csv": ("file,label,set", "{id}.jpg,{label},train")},
        {"split_column": None},
    ),
    "files contradict each other": (
        BY_SPLIT,
        {"a.csv": (CSV, "{id}.jpg,{label}"), "b.csv": (CSV, "{id}.jpg,pho")},
        {"annotations": ["a.csv"]},
    ),
    "folds": (
        BY_CLASS,
        {"{split}1.txt": ("{id}.jpg",), "test2.txt": "0.jpg\n1.jpg"},
        {"annotations": ["*1.txt"]},
    ),
    "partial table": (
        "{split}/{label}/{id}.jpg",
        {"fixes.csv": f"{CSV}\n0.jpg,pad thai"},
        {"annotations": None},
    ),
    "untitled column beside classes": (
        "{split}/{label}/{id}.jpg",
        {"a.csv": ("file,place", "{id}.jpg,p{batch}")},
        {"annotations": None},
    ),
    "table outside splits": (
        FLAT,
        {
            "{split}.csv": (CSV, "{id}.jpg,{label}"),
            "holdout.csv": f"{CSV}\n9.jpg,pho",
            "images/9.jpg": "",
        },
        {"exclude": ["holdout.csv"]},
    ),
}


@pytest.mark.parametrize("name", AMBIGUOUS_LAYOUTS)
def test_ambiguous_layout_names_setting_that_resolves_it(name):
    template, files, options = AMBIGUOUS_LAYOUTS[name]
    write_source(template, files)
    with pytest.raises(FoodtailError, match=rf"data\.{next(iter(options))}"):
        read_source()
    assert list_rows(**options) == ROWS


@pytest.mark.parametrize(
    ("template", "files", "message"),
    [
        ("batch{batch}/{id}.jpg", {}, "does not look like a class"),
        (FLAT, {"a.csv": (CSV, "{id}.jpg,{split}")}, "no annotation file labels them"),
        (FLAT, {"a.csv": ("file,a,b", "{id}.jpg,1,1")}, "several labels"),
        (FLAT, {"a.json": '{"0.jpg": "pho", '}, "not valid JSON"),
        (FLAT, {"a.csv": (CSV, "{id}.jpg,{label};rice")}, "several labels"),
        (BY_CLASS, {"chosen.txt": "0.jpg\n1.jpg"}, "lists some of the images"),
        (FLAT, {"labels.xlsx": ""}, "labels.xlsx"),
        (BY_CLASS, {"train_test_split.txt": "70 1\n71 0"}, "appears to define a split"),
        (FLAT, {"a.txt": ("{id}.jpg {number}",), "classes.txt": "0 pho\n2 x"}, "no name for .* 1"),
        (FLAT, {"a.txt": ("{id}.jpg {number}",), "classes.txt": "pho"}, "lists 1 names"),
    ],
)
def test_read_dataset_rejects_implausible_reading(template, files, message):
    write_source(template, files)
    with pytest.raises(FoodtailError, match=message):
        read_source()


@pytest.mark.parametrize(
    ("label", "key"),
    [
        *(("crêpe", "crepe"), ("cookie", "cookies"), ("omelette", "omelete")),
        *(("mac_and_cheese", "Mac & Cheese"), ("1-2", "2-Jan"), ("012_pho", "12")),
    ],
)
def test_read_class_list_rejects_near_match(label, key):
    Path("classes.csv").write_text(f"class\nsoup\n{key}")
    with pytest.raises(FoodtailError, match=f"line 3: .* resembles the class {label}"):
        read_class_list(Path("classes.csv"), [label, "soup"])
    Path("classes.csv").write_text(f"class\nsoup\n{key}\n{label}")
    assert read_class_list(Path("classes.csv"), [label, "soup"]).keys() == {label, key, "soup"}


def test_read_class_list_matches_stripped_zeros_and_skips_total():
    Path("classes.csv").write_text("Class ID (int),Class Name (str)\n1,Pho\n2,Soup\nTotal,2")
    classes = read_class_list(Path("classes.csv"), ["01", "02"])
    actual = {label: details.display_name for label, details in classes.items()}
    assert actual == {"01": "Pho", "02": "Soup"}
