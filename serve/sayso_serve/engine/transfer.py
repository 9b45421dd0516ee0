"""Copies between the host and the device that do not wait for the device's queued work."""

from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor


def copy_to_device(array: NDArray[Any], device: torch.device, destination: Tensor | None = None) -> Tensor:
    tensor, is_cuda = torch.from_numpy(array), device.type == "cuda"
    if is_cuda:  # a copy from pageable memory synchronizes
        tensor = tensor.pin_memory()
    if destination is None:
        return tensor.to(device, non_blocking=is_cuda)
    return destination.copy_(tensor, non_blocking=is_cuda)


def start_copy_to_host(tensor: Tensor) -> Callable[[], NDArray[Any]]:
    """Returns the function that waits for the copy, and not for any work that was queued after it."""
    if not tensor.is_cuda:
        return lambda: tensor.cpu().numpy()
    host_tensor = tensor.to("cpu", non_blocking=True)
    event = torch.cuda.current_stream(tensor.device).record_event()

    def wait_for_copy() -> NDArray[Any]:
        event.synchronize()
        return host_tensor.numpy()

    return wait_for_copy
