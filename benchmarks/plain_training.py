"""Baseline for speed.py: one epoch of ResNet-18 in a standard torchvision training loop."""

import argparse

import timm
import torch
from torch.nn import functional as F
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

MODEL = "resnet18.a1_in1k"


def train_epoch(image_directory: str, image_size: int, dtype: torch.dtype) -> None:
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    is_mixed_precision = dtype != torch.float32
    memory_format = torch.channels_last if is_mixed_precision else torch.contiguous_format
    transform = transforms.Compose(
        [
            transforms.RandomResizedCrop(image_size),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
        ]
    )
    dataset = datasets.ImageFolder(image_directory, transform)
    model = timm.create_model(MODEL, pretrained=True, num_classes=len(dataset.classes))
    model.to(device).to(memory_format=memory_format)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=1e-4)
    for pixels, labels in DataLoader(dataset, 128, shuffle=True, num_workers=2):
        optimizer.zero_grad()
        with torch.autocast(device.type, dtype, enabled=is_mixed_precision):
            logits = model(pixels.to(device, memory_format=memory_format))
        F.cross_entropy(logits.float(), labels.to(device)).backward()
        optimizer.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image_directory")
    parser.add_argument("image_size", type=int)
    parser.add_argument("dtype", choices=("float32", "bfloat16", "float16"))
    arguments = parser.parse_args()
    train_epoch(arguments.image_directory, arguments.image_size, getattr(torch, arguments.dtype))


if __name__ == "__main__":
    main()
