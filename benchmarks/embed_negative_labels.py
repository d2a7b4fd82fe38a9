"""Write an encoder's embeddings of the negative labels into the package."""

import argparse
import json

import safetensors.torch
from common import configure_process

from foodtail.core.files import write_bytes
from foodtail.encoders.cached.encoder import CachedEncoder
from foodtail.encoders.checkpoint import fetch_checkpoint
from foodtail.encoders.encoder import open_encoder
from foodtail.encoders.spec import EncoderSpec
from foodtail.training.probe.negative_vocabulary import get_embeddings_file, list_negative_prompts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoder", help="a value of model.encoder")
    checkpoint = fetch_checkpoint(parser.parse_args().encoder)
    configure_process()
    spec = EncoderSpec(**checkpoint.identity, image_size=None, precision="float32")
    prompts = list(list_negative_prompts().values())
    embeddings = CachedEncoder(open_encoder(checkpoint, spec)).encode_texts(prompts)
    metadata = {"source": json.dumps({"encoder": checkpoint.name, "prompts": prompts})}
    file = get_embeddings_file(checkpoint.revision)
    write_bytes(file, safetensors.torch.save({"embeddings": embeddings.half()}, metadata))
    print(f"Wrote {len(prompts)} embeddings to {file}.")


if __name__ == "__main__":
    main()
