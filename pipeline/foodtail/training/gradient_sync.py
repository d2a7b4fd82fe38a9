"""Synchronization of model replicas across processes. With one process, it does nothing.

Each process trains on its shard of a batch, and gradients are averaged before every step. Unlike
DistributedDataParallel, this allows several forward passes, and layers that a step does not use.
"""

import torch
from torch import Tensor, nn

from foodtail.core import distributed


def all_reduce_values(values: list[float]) -> Tensor:
    return distributed.all_reduce_sum(torch.tensor(values)).double()


def broadcast_parameters(module: nn.Module) -> None:
    if distributed.get_world_size() > 1:
        _all_reduce_mean(
            [weight.data for weight in module.parameters()],
            distributed.is_main_process(),
        )


def average_gradients(module: nn.Module, image_count: int) -> None:
    """Average the gradients across processes, weighted by each one's `image_count`."""
    if distributed.get_world_size() == 1:
        return
    weights = list(module.parameters())
    is_used = all_reduce_values([float(weight.grad is not None) for weight in weights]) > 0
    gradients = []
    for weight in (weight for weight, used in zip(weights, is_used, strict=True) if used):
        weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
        gradients.append(weight.grad)
    _all_reduce_mean(gradients, image_count)


def average_buffers(module: nn.Module) -> None:
    """Average floating-point buffers, such as batch normalization statistics, across processes."""
    if distributed.get_world_size() > 1:
        _all_reduce_mean([buffer for buffer in module.buffers() if buffer.is_floating_point()], 1)


def seed_dropout(seed: int, epoch: int) -> None:
    """Reseed the other ranks each epoch, because a checkpoint holds only rank 0's generators."""
    if not distributed.is_main_process():
        torch.manual_seed(hash((seed, epoch, distributed.get_rank())) % 2**62)


def _all_reduce_mean(tensors: list[Tensor], weight: float) -> None:
    """Replace `tensors` in place with their weighted means, in a single all-reduce."""
    if tensors:
        flat = torch.cat([*(tensor.flatten() for tensor in tensors), tensors[0].new_ones(1)])
        flat = distributed.all_reduce_sum(weight * flat)
        means = (flat[:-1] / flat[-1]).split([tensor.numel() for tensor in tensors])
        for tensor, mean in zip(tensors, means, strict=True):
            tensor.copy_(mean.view(tensor.shape))
