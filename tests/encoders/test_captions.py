import shutil
from pathlib import Path

import polars as pl
import pytest
import tiny_models
import transformers
from helpers import create_texture, edit_params, run_command, run_stages, write_params

import foodtail
from foodtail.core.errors import FoodtailError
from foodtail.data.readers.demo import draw_image
from foodtail.encoders.captioners import open_captioner
from foodtail.encoders.captions import Caption
from foodtail.encoders.spec import find_captioner
from foodtail.stages import paths

PAPER_PROMPTS = (
    "Question: What is the food in the image? Answer:",
    "Question: What are the food ingredients in the image? Answer:",
)


def generate_answers(model, images, **settings):
    """Return the answers, and the number of forward passes of the vision tower."""
    settings |= {"model": str(model), "precision": "float32", "max_tokens": 8}
    captioner = open_captioner(*find_captioner(write_params({"caption": settings}).caption))
    passes = []
    captioner._model.vision_model.register_forward_hook(lambda *_: passes.append(1))
    answers = captioner.generate_answers(
        [captioner.preprocessing.load_pixels(image) for image in images]
    )
    return answers, len(passes)


@pytest.mark.parametrize("language_model", ["opt", "t5"])
def test_blip2_answers_match_transformers(tmp_path, language_model):
    directory = tiny_models.write_blip2(tmp_path / "blip2", language_model)
    images = [create_texture(seed, (48, 48)) for seed in range(4)]
    model = transformers.Blip2ForConditionalGeneration.from_pretrained(directory)
    processor = transformers.AutoProcessor.from_pretrained(directory)

    def generate_expected(image, prompt):
        inputs = processor(image, prompt, return_tensors="pt")
        tokens = model.generate(**inputs, max_new_tokens=8)[0]
        prompt_length = inputs.input_ids.shape[1] if language_model == "opt" else 0
        return processor.decode(tokens[prompt_length:], skip_special_tokens=True)

    answers, vision_passes = generate_answers(directory, images, image_size=None)
    assert answers == [
        tuple(generate_expected(image, prompt) for prompt in PAPER_PROMPTS) for image in images
    ]
    assert len(set(answers)) > 1
    assert any(title != ingredients for title, ingredients in answers)
    assert vision_passes == 1


@pytest.mark.pretrained
def test_blip_vqa_answers_match_transformers():
    images = [draw_image(dish, "web", 0).reduce(2) for dish in ("pizza", "hot_dog")]
    answers, vision_passes = generate_answers("Salesforce/blip-vqa-base", images, image_size=224)
    params = write_params().caption
    directory = find_captioner(params)[0].directory
    model = transformers.BlipForQuestionAnswering.from_pretrained(directory)
    processor = transformers.AutoProcessor.from_pretrained(directory)

    def generate_expected(image, question):
        inputs = processor(image, question, do_resize=False, return_tensors="pt")
        tokens = model.generate(**inputs, interpolate_pos_encoding=True, max_new_tokens=8)[0]
        return processor.decode(tokens, skip_special_tokens=True)

    questions = (params.title_question, params.ingredients_question)
    assert answers == [
        tuple(generate_expected(image, question) for question in questions) for image in images
    ]
    assert [title for title, _ in answers] == ["pizza", "hot dog"]
    assert vision_passes == 1


CHAT_TEMPLATE = "USER: <image>{{ messages[0].content[1].text }} ASSISTANT:"


@pytest.mark.parametrize(
    ("template", "prompt"), [(CHAT_TEMPLATE, "USER: <image>{} ASSISTANT:"), (None, "<image>{}")]
)
def test_llava_answers_match_transformers(tmp_path, template, prompt):
    directory = tiny_models.write_llava(tmp_path / "llava", template)
    images = [create_texture(seed, (48 + 9 * seed, 48)) for seed in range(3)]
    model = transformers.LlavaForConditionalGeneration.from_pretrained(directory)
    processor = transformers.AutoProcessor.from_pretrained(directory)
    params = write_params(
        {"caption": {"model": str(directory), "precision": "float32", "max_tokens": 8}}
    ).caption

    def generate_expected(image, question):
        inputs = processor(image, prompt.format(question), return_tensors="pt")
        tokens = model.generate(**inputs, max_new_tokens=8)[0, inputs.input_ids.shape[1] :]
        return processor.decode(tokens, skip_special_tokens=True)

    captioner = open_captioner(*find_captioner(params))
    answers = captioner.generate_answers(
        [captioner.preprocessing.load_pixels(image) for image in images]
    )
    questions = (params.title_question, params.ingredients_question)
    assert answers == [
        tuple(generate_expected(image, question) for question in questions) for image in images
    ]
    assert len(set(answers)) > 1


@pytest.mark.pretrained
def test_smolvlm_title_names_the_dish():
    settings = {"model": "HuggingFaceTB/SmolVLM-256M-Instruct", "max_tokens": 6}
    settings["title_question"] = "Is this a pizza, sushi or a salad? Answer in one word."
    captioner = open_captioner(*find_captioner(write_params({"caption": settings}).caption))
    ((title, ingredients),) = captioner.generate_answers(
        [captioner.preprocessing.load_pixels(draw_image("pizza", "web", 0))]
    )
    assert "pizza" in title.lower()
    assert "what" not in (title + ingredients).lower()


@pytest.fixture
def user_captions(tiny_project):
    """Return a caption table whose titles are the labels."""
    edit_params({"caption": {"model": None}})
    run_stages("download", "split")
    edit_params({"caption": {"model": "mine.parquet"}})
    ingredients = pl.concat_list(pl.lit("Salt"), "label")
    return pl.read_parquet(paths.SPLITS).select(
        "path", "digest", title="label", ingredients=ingredients
    )


def test_caption_file_matches_by_path_or_digest_and_is_used_in_inference(user_captions):
    as_text = user_captions.with_columns(pl.col("ingredients").list.join("; "))
    for table in (user_captions.drop("path"), as_text.drop("digest").reverse()):
        table.write_parquet("mine.parquet")
        run_stages("download", "caption")
        captions = pl.read_parquet(paths.CAPTIONS).select("title", "ingredients").rows()
        assert captions == [(title, ["salt", title]) for title in user_captions["title"]]
    run_stages("features", "phase1")
    image = user_captions["path"][0]
    create_texture(0).save("new.jpg")
    known, new = foodtail.load(paths.PHASE1).predict([image, "new.jpg"])
    assert known.label
    assert new.error == "the caption file has no entry for this image"

    Path("mine.parquet").unlink()
    with pytest.raises(FoodtailError, match="--captions"):
        foodtail.load(paths.PHASE1)
    Path("elsewhere").mkdir()
    shutil.copy(image, "elsewhere/a.jpg")
    pl.DataFrame({"path": "a.jpg", "title": "soup", "ingredients": None}).write_parquet(
        "elsewhere/c.parquet"
    )
    (other,) = foodtail.load(paths.PHASE1, captions="elsewhere/c.parquet").predict(image)
    assert other.top != known.top


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda table: table[1:], "has no caption for .*jpg"),
        (lambda table: table.drop("title"), "needs the columns title"),
        (lambda table: pl.concat([table, table.with_columns(title=pl.lit("x"))]), "two different"),
    ],
)
def test_invalid_caption_file_error_gives_the_cause(user_captions, corrupt, message):
    corrupt(user_captions).write_parquet("mine.parquet")
    with pytest.raises(FoodtailError, match=message):
        run_stages("download", "caption")


def test_caption_parse_splits_and_normalizes_answers():
    caption = Caption.parse(
        " Chicken rice.\nQuestion: ", "Rice, sandwich bread, and rice; egg & oil."
    )
    assert caption == ("chicken rice", ["rice", "sandwich bread", "egg", "oil"])
    assert Caption.parse("", "\n") == ("", [])
    assert Caption.normalize("Lunch", ["Mac and cheese"]) == ("lunch", ["mac and cheese"])


def test_torch_is_not_imported_by_early_stages_without_captioning(tiny_settings, tmp_path):
    write_params(tiny_settings | {"caption": {"model": None}})
    run_stages("download", "split")
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    for command in ("--help", "download", "split", "caption"):
        assert "torch" not in run_command(f"foodtail {command}", PYTHONPATH=str(tmp_path))
