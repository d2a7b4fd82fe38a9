"""Device handling that can be checked without a GPU."""

from types import SimpleNamespace

import pytest
import torch

from foodtail.core import device, distributed
from foodtail.stages import launcher
from foodtail.training.shared.look_ahead import compute_gradient


@pytest.fixture
def mock_cuda(monkeypatch):
    monkeypatch.setattr(
        device, "PartialState", lambda: SimpleNamespace(device=torch.device("cuda"))
    )
    monkeypatch.setenv("ACCELERATE_USE_CPU", "false")
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")


def test_environment_variable_forces_the_cpu(mock_cuda, monkeypatch):
    assert device.get_device().type == "cuda"
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    assert device.get_device().type == "cpu"


def test_operator_without_a_deterministic_kernel_is_named_and_rerun(mock_cuda, capsys):
    modes = []

    def run_stage():
        modes.append(torch.are_deterministic_algorithms_enabled())
        torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))

    device.run_deterministically(run_stage)
    assert modes == [True, False]
    assert "put_ has no deterministic CUDA kernel" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (
            RuntimeError("[gloo/transport/tcp/pair.cc] Connection closed"),
            distributed.PeerFailureError,
        ),
        (torch.distributed.DistBackendError("NCCL error"), distributed.PeerFailureError),
        (torch.OutOfMemoryError("CUDA out of memory"), torch.OutOfMemoryError),
        (RuntimeError("shapes differ"), RuntimeError),
    ],
)
def test_only_communication_errors_become_peer_failures(error, expected):
    with pytest.raises(expected), distributed._convert_communication_errors():
        raise error


def test_loopback_interface_is_found_by_address(monkeypatch):
    addresses = {"Ethernet": "192.0.2.1", "Loopback Pseudo-Interface 1": "127.0.0.1"}
    interfaces = {name: [SimpleNamespace(address=value)] for name, value in addresses.items()}
    monkeypatch.setattr("psutil.net_if_addrs", lambda: interfaces)
    assert launcher._find_loopback_interface() == "Loopback Pseudo-Interface 1"


@pytest.mark.parametrize("expected", [1e-8, 1000])
def test_float16_look_ahead_gradient_neither_underflows_nor_overflows(expected):
    model = torch.nn.Linear(1, 1, bias=False)
    model.backbone = SimpleNamespace(runtime=SimpleNamespace(dtype=torch.float16))
    loss = expected * model.weight.half().float().sum()
    assert compute_gradient(loss, model)["weight"].item() == pytest.approx(expected, rel=0.01)
