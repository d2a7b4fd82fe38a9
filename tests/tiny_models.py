"""Tiny, randomly initialized checkpoints of the real architectures, built offline."""

import timm
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

TOWER_CONFIG = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
VISION_CONFIG = TOWER_CONFIG | {"image_size": 48, "patch_size": 8}
IMAGE_SIZE = {"height": 48, "width": 48}
VOCABULARY_SIZE = 264
SPECIAL_IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def create_byte_tokenizer():
    tokens = ["<pad>", "<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", bos_token="<s>", eos_token="</s>"
    )


def write_siglip(directory):
    torch.manual_seed(0)
    text = TOWER_CONFIG | SPECIAL_IDS | {"vocab_size": VOCABULARY_SIZE, "projection_size": 32}
    config = transformers.SiglipConfig(text_config=text, vision_config=VISION_CONFIG)
    model = transformers.SiglipModel(config)
    for name, weight in model.named_parameters():
        if name.endswith("bias"):  # zero initialization would hide an omitted bias
            weight.data.normal_(std=0.05)
    model.save_pretrained(directory)
    create_byte_tokenizer().save_pretrained(directory)
    transformers.SiglipImageProcessor(size=IMAGE_SIZE).save_pretrained(directory)
    return directory


def write_blip2(directory, language_model):
    torch.manual_seed(0)
    processor = transformers.Blip2Processor(
        transformers.BlipImageProcessor(size=IMAGE_SIZE),
        create_byte_tokenizer(),
        num_query_tokens=4,
    )
    text = {
        "opt": TOWER_CONFIG | {"ffn_dim": 64, "word_embed_proj_dim": 32, "init_std": 0.3},
        "t5": {"d_model": 32, "d_ff": 64, "d_kv": 8, "num_layers": 2, "num_heads": 4}
        | {"decoder_start_token_id": 0, "initializer_factor": 3.0},
    }[language_model]
    config = transformers.Blip2Config(
        vision_config=VISION_CONFIG | {"initializer_range": 0.3},  # the default ignores the image
        qformer_config=TOWER_CONFIG | {"encoder_hidden_size": 32, "initializer_range": 0.3},
        text_config=text
        | SPECIAL_IDS
        | {"model_type": language_model, "vocab_size": VOCABULARY_SIZE},
        num_query_tokens=4,
        image_token_index=processor.tokenizer.convert_tokens_to_ids("<image>"),
        initializer_range=0.3,
    )
    transformers.Blip2ForConditionalGeneration(config).save_pretrained(directory)
    processor.save_pretrained(directory)
    return directory


def write_blip2_retrieval(directory):
    torch.manual_seed(0)
    qformer = {
        "encoder_hidden_size": 32,
        "vocab_size": VOCABULARY_SIZE,
        "use_qformer_text_input": True,
    }
    config = transformers.Blip2Config(
        vision_config=VISION_CONFIG | {"initializer_range": 0.3},
        qformer_config=TOWER_CONFIG | qformer | {"initializer_range": 0.3},
        num_query_tokens=4,
        image_text_hidden_size=16,
        initializer_range=0.3,
    )
    model = transformers.Blip2ForImageTextRetrieval(config)
    model.query_tokens.data.normal_()  # all are equal after initialization
    model.save_pretrained(directory)
    create_byte_tokenizer().save_pretrained(directory)
    transformers.BlipImageProcessor(size=IMAGE_SIZE).save_pretrained(directory)
    return directory


def write_timm_model(directory, architecture):
    torch.manual_seed(0)
    timm.models.save_for_hf(timm.create_model(architecture), directory, safe_serialization=True)
    return directory


def write_image_classifier(directory, model_type):
    torch.manual_seed(0)
    stages = {"hidden_sizes": [8, 16], "depths": [1, 1]}
    settings = {
        "vit": VISION_CONFIG,
        "dinov2": VISION_CONFIG,
        "resnet": stages | {"embedding_size": 8},
        "convnext": stages | {"num_stages": 2},
        "swin": {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4},
    }[model_type]
    config = transformers.AutoConfig.for_model(model_type, **settings)
    transformers.AutoModelForImageClassification.from_config(config).save_pretrained(directory)
    transformers.ViTImageProcessor(size=IMAGE_SIZE).save_pretrained(directory)
    return directory


def write_sentence_encoder(directory):
    torch.manual_seed(0)
    config = transformers.BertConfig(**TOWER_CONFIG, vocab_size=VOCABULARY_SIZE)
    transformers.BertModel(config).save_pretrained(directory)
    create_byte_tokenizer().save_pretrained(directory)
    return directory


def write_llava(directory, chat_template):
    torch.manual_seed(0)
    tokenizer = create_byte_tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": ["<image>"]})
    transformers.LlavaProcessor(
        transformers.CLIPImageProcessor(size={"shortest_edge": 48}, crop_size=IMAGE_SIZE),
        tokenizer,
        patch_size=8,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=chat_template,
    ).save_pretrained(directory)
    text = {"model_type": "llama", "vocab_size": VOCABULARY_SIZE, "initializer_range": 0.3}
    config = transformers.LlavaConfig(
        vision_config=VISION_CONFIG | {"model_type": "clip_vision_model"},
        text_config=TOWER_CONFIG | SPECIAL_IDS | text,
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
    )
    transformers.LlavaForConditionalGeneration(config).save_pretrained(directory)
    return directory
