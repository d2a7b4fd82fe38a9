"""Checks that the manual agrees with the code and that its links resolve."""

import re
import runpy
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

REPOSITORY = Path(__file__).parent.parent
PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
CODE_BLOCK = re.compile(r"(?ms)^ *```.*?^ *```")
SEARCH_TERMS = [
    "cache",
    "cross-validation",
    "distributed",
    "duplicate",
    "embedding",
    "fine-tuning",
    "inference",
    "leakage",
    "learning rate",
    "linear probe",
    "logits",
    "out-of-distribution",
    "pseudo-label",
    "quantization",
    "test-time augmentation",
]

generator = SimpleNamespace(**runpy.run_path(str(REPOSITORY / "docs/generate_reference.py")))
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def list_headings(page):
    return re.findall(r"(?m)^#+ (.+)", read_prose(page))


def list_anchors(page):
    """Return the anchors that GitHub generates. It numbers repeated headings from 1."""
    slugs = (re.sub(r"[^\w\- ]", "", heading.lower()) for heading in list_headings(page))
    return {
        slug.replace(" ", "-") + (f"-{index}" if index else "")
        for slug, count in Counter(slugs).items()
        for index in range(count)
    }


def list_relative_links(page):
    return re.findall(r"\]\((?!\w+:)([^)\s]+)\)", read_prose(page))


def is_resolvable(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in list_anchors(target))


@parametrize_pages
def test_generated_blocks_are_current(page):
    actual = page.read_text("utf-8")
    expected = generator.update_generated_blocks(actual)
    assert actual == expected, "run `python docs/generate_reference.py`"


def test_each_generated_block_appears_once():
    markdown = "".join(page.read_text("utf-8") for page in PAGES)
    actual = [match[2] for match in generator.GENERATED_BLOCK.finditer(markdown)]
    assert sorted(actual) == sorted(generator.RENDERERS)


def test_every_params_key_has_a_description():
    keys = [key for key, field, _ in generator.iterate_params() if not field.get("description")]
    assert keys == []


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("compute.processes", "integer ≥ 1 and ≤ 64"),
        ("phase1.min_crop", "number > 0 and ≤ 1"),
        ("phase1.options", "mapping of name to number, or `null`"),
        ("phase2.share", "number ≥ 0 and ≤ 1, or `auto`"),
        ("phase2.partner", "`similar`, `random`"),
        ("model.name_prompts", "list of string"),
    ],
)
def test_format_type_states_type_and_range(key, expected):
    fields = {key: field for key, field, _ in generator.iterate_params()}
    assert generator.format_type(fields[key]) == expected


@parametrize_pages
def test_relative_links_resolve(page):
    assert [link for link in list_relative_links(page) if not is_resolvable(link, page)] == []


def test_is_resolvable_rejects_missing_file_and_anchor(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `fast` recipe: results\n\n```sh\n# comment\n```\n")
    links = ["#the-fast-recipe-results", "page.md", "page.md#comment", "missing.md"]
    assert [is_resolvable(link, page) for link in links] == [True, True, False, False]


def test_readme_links_to_every_page():
    readme, *manual_pages = PAGES
    actual = {REPOSITORY / link for link in list_relative_links(readme)}
    assert set(manual_pages) - actual == set()


def test_docs_paths_in_source_exist():
    files = [*REPOSITORY.glob("pipeline/foodtail/**/*.py"), *REPOSITORY.glob("pipeline/**/*.yaml")]
    paths = {
        path for file in files for path in re.findall(r"docs/[\w-]+\.md", file.read_text("utf-8"))
    }
    assert [path for path in paths if not (REPOSITORY / path).exists()] == []


def test_search_terms_appear_in_headings():
    headings = "\n".join(heading for page in PAGES for heading in list_headings(page)).lower()
    assert [term for term in SEARCH_TERMS if term not in headings] == []
