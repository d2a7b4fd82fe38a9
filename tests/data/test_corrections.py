"""The format of corrections.csv, and its effect on the splits."""

import csv
import io
import shutil
import subprocess
from pathlib import Path

import polars as pl
import pytest
from helpers import REPO, edit_params, read_json, run_split, run_stages, write_random_images
from hypothesis import given
from hypothesis import strategies as st

from foodtail.core.digests import hash_file
from foodtail.core.errors import FoodtailError
from foodtail.data.corrections import (
    Correction,
    CorrectionsTable,
    escape_cell,
    read_corrections,
    unescape_cell,
)
from foodtail.data.splits.relabeling import apply_corrections, attach_corrections
from foodtail.data.splits.split_history import HISTORY_PATH
from foodtail.stages import paths

SAMPLE = REPO / "tests/formats/corrections-1.csv"
SAMPLE_CORRECTIONS = {
    "1" * 64: Correction("keep"),
    "2" * 62 + "e2": Correction("relabel", "007"),
    "a" * 64: Correction("exclude"),
    "b" * 64: Correction("new_class", "crème brûlée, small"),
}
CONVERTIBLE_NAMES = ["=1+1", "+x", "-x", "@x", "007", "1e5", "1-2", "50%", "$5", "May 5", "'=x"]
PLAIN_NAMES = ["pad_thai", "class_1", "'nduja", 'a "b"; c, d', "寿司"]
DIGEST = "c" * 64


def format_table(corrections):
    table = CorrectionsTable("", paths.CORRECTIONS)
    for digest, correction in corrections.items():
        table.set_correction(digest, correction, path="=a.jpg", previous_label="1-2")
    return table.format_text()


def write_corrections(corrections_by_path):
    by_digest = {
        hash_file(path).hex(): Correction(*row) for path, row in corrections_by_path.items()
    }
    paths.CORRECTIONS.write_text(format_table(by_digest), "utf-8")


def get_assignments(splits):
    return {path: (label, split) for path, label, split in splits["path", "label", "split"].rows()}


def test_corrections_format_1():
    assert read_corrections(SAMPLE) == SAMPLE_CORRECTIONS


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_update_preserves_spreadsheet_edits(delimiter):
    header, *rows = csv.reader(io.StringIO(SAMPLE.read_text("utf-8-sig")))
    edited_rows = [
        ["Checked in May"],
        ["Note", *(title.upper() for title in reversed(header)), ""],
        *([f"note; {index}, ok", *reversed(row), ""] for index, row in enumerate(rows[::-1])),
    ]
    with paths.CORRECTIONS.open("w", encoding="utf-8-sig", newline="") as stream:
        csv.writer(stream, delimiter=delimiter).writerows([*edited_rows, [""] * 8])
    assert read_corrections(paths.CORRECTIONS) == SAMPLE_CORRECTIONS

    table = CorrectionsTable(paths.CORRECTIONS.read_text("utf-8-sig"), paths.CORRECTIONS)
    table.remove_correction("a" * 64)
    table.set_correction(DIGEST, Correction("relabel", "idli"), path="e.jpg", previous_label="dosa")
    edited_rows[3][4] = ""  # the action is cleared, and the note stays
    new_row = ["", "1", f"sha256:{DIGEST}", "idli", "relabel", "dosa", "e.jpg", ""]
    actual = list(csv.reader(io.StringIO(table.format_text()), delimiter=delimiter))
    assert actual == [*edited_rows, new_row]


def test_escape_cell_prefixes_only_convertible_names():
    assert [escape_cell(name) for name in CONVERTIBLE_NAMES] == [f"'{n}" for n in CONVERTIBLE_NAMES]
    assert [escape_cell(name) for name in PLAIN_NAMES] == PLAIN_NAMES
    assert unescape_cell("=1+1") == "=1+1"


@given(st.lists(st.text("'=-\",;|\t\n1aé `", min_size=1).map(str.strip).filter(bool), max_size=4))
def test_any_label_round_trips(labels):
    expected = {f"{index:064}": Correction("new_class", name) for index, name in enumerate(labels)}
    assert CorrectionsTable(format_table(expected), paths.CORRECTIONS).corrections == expected


@pytest.mark.skipif(not shutil.which("soffice"), reason="requires LibreOffice's soffice")
def test_file_survives_libreoffice(tmp_path):
    names = CONVERTIBLE_NAMES + PLAIN_NAMES
    expected = {f"{index:062}e1": Correction("new_class", name) for index, name in enumerate(names)}
    paths.CORRECTIONS.write_text(format_table(expected), "utf-8-sig")
    command = [
        *("soffice", f"-env:UserInstallation={tmp_path.as_uri()}/profile", "--headless"),
        "--infilter=CSV:44,34,76,1,,0,false,true",  # UTF-8, and detect dates and percentages
        *("--convert-to", "csv:Text - txt - csv (StarCalc):59,34,76", "--outdir", "saved"),
    ]
    subprocess.run([*command, paths.CORRECTIONS], check=True, capture_output=True)
    assert read_corrections("saved" / paths.CORRECTIONS) == expected


def test_rows_typed_by_hand():
    text = f"digest,action,label\n{DIGEST.upper()},,idli\n{'d' * 64},New class,vada\n{'e' * 64},,"
    expected = {DIGEST: ("relabel", "idli"), "d" * 64: ("new_class", "vada")}
    assert CorrectionsTable(text, paths.CORRECTIONS).corrections == expected


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1.11E+63,keep,,1", "line 2: the digest is 1.11E\\+63"),
        (",exclude,,1", "line 2: the digest is empty"),
        (f"{DIGEST},delete,,1", "the action is delete"),
        (f"{DIGEST},relabel,,1", "needs a label"),
        (f"{DIGEST},keep,idli,1", "takes no label"),
        (f"{DIGEST},keep,,2", "upgrade foodtail"),
        (f"{DIGEST},keep,,1\n{DIGEST},exclude,,1", "line 3: .* different decision on line 2"),
        ("<<<<<<< HEAD", "line 2: resolve the git merge conflict"),
    ],
)
def test_invalid_row_is_an_error(rows, message):
    with pytest.raises(FoodtailError, match=message):
        CorrectionsTable(f"digest,action,label,format\n{rows}\n", paths.CORRECTIONS)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"digest,label\n", "needs a header"), ("digest,action,label\né".encode("cp1252"), "UTF-8")],
)
def test_invalid_file_is_an_error(content, message):
    paths.CORRECTIONS.write_bytes(content)
    with pytest.raises(FoodtailError, match=message):
        read_corrections(paths.CORRECTIONS)


def correct_table(*corrections):
    """Return the labels of a table of four images, after `corrections` to the first ones."""
    images = pl.DataFrame({"label": ["pad_thai", "pad_thai", "pad_thai", "01"]}).with_columns(
        digest=pl.Series(list("0123")), domain=pl.lit("target"), split=pl.lit("train")
    )
    by_digest = {str(index): Correction(*row) for index, row in enumerate(corrections)}
    return apply_corrections(attach_corrections(images, by_digest, Path("f")))["label"].to_list()


def test_labels_are_matched_in_any_spelling():
    assert correct_table(("relabel", "1"), ("new_class", "Pad Thai"))[:2] == ["01", "pad_thai"]
    actual = correct_table(("relabel", "Khao Soi"), ("new_class", "khao_soi"))
    assert actual[:2] == ["khao_soi", "khao_soi"]


@pytest.mark.parametrize(
    ("correction", "message"),
    [
        (("relabel", "pad tai"), "is not a class. Write pad_thai instead"),
        (("new_class", "#NAME?"), "spreadsheet error"),
        (("new_class", "test"), "named like a split"),
    ],
)
def test_unknown_label_is_an_error(correction, message):
    with pytest.raises(FoodtailError, match=message):
        correct_table(correction)


@pytest.mark.parametrize("split_settings", [{}, {"max_per_class": 2, "test_per_class": 1}])
def test_corrections_move_no_image_between_splits(image_directory, tmp_path, split_settings):
    write_random_images(image_directory, "a", count=5)
    write_random_images(image_directory, "b", "c", count=3)
    first, second, third = map(str, write_random_images(tmp_path, "inbox", count=3))
    edit_params({"data": {"unlabelled": str(tmp_path / "inbox")}, "split": split_settings})
    before = run_split()
    expected = get_assignments(before)
    # Without its test image, or with two images, a class would be split differently.
    relabeled = before.filter(label="b", split="test")["path"][0]
    excluded = before.filter(label="c", split="train")["path"][0]
    write_corrections(
        {
            relabeled: ("relabel", "a"),
            excluded: ("exclude",),
            first: ("relabel", "a"),
            second: ("new_class", "d"),
            third: ("keep",),
        }
    )
    expected |= {relabeled: ("a", "test"), first: ("a", "train"), second: ("d", "train")}
    del expected[excluded]
    assert get_assignments(run_split()) == expected
    assert read_json(paths.LEFT_OUT) == {excluded: "corrections.csv excludes it"}
    history = HISTORY_PATH.read_bytes()
    run_stages("download")
    assert HISTORY_PATH.read_bytes() == history

    paths.CORRECTIONS.unlink()
    assert run_split().equals(before)


def test_corrections_of_duplicates_cause_no_leakage(image_directory, tmp_path, capsys):
    files = write_random_images(image_directory, "train/a", "train/b", "test/a", "test/b")
    (tmp_path / "inbox").mkdir()
    shutil.copy(files[0], image_directory / "train/b/repeat.jpg")
    shutil.copy(files[2], image_directory / "train/b/leak.jpg")
    shutil.copy(files[3], tmp_path / "inbox/leak.jpg")
    edit_params({"data": {"unlabelled": str(tmp_path / "inbox")}})
    run_stages("download")
    manifest = paths.MANIFEST.read_bytes()
    write_corrections({files[1]: ("keep",), SAMPLE: ("exclude",)})
    run_stages("download")
    assert paths.MANIFEST.read_bytes() == manifest  # so DVC reruns nothing
    assert "1 rows of corrections.csv have no effect" in capsys.readouterr().err

    write_corrections({file: ("relabel", file.parent.name) for file in files})
    expected = {str(file): (file.parent.name, file.parent.parent.name) for file in files}
    assert get_assignments(run_split()) == expected
    copies = read_json(paths.SPLIT_SUMMARY)["copies"]
    assert [(copy["label"], copy["copy_of_label"]) for copy in copies] == [("a", "a"), ("b", "b")]

    write_corrections(dict.fromkeys(files[2:], ("exclude",)))
    with pytest.raises(FoodtailError, match=r"test split is empty: corrections\.csv"):
        run_split()
