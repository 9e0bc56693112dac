"""Choosing the device, CPU or GPU, that neural policies run on."""

import os

DEVICE_VARIABLE = "MGCE_POLICY_DEVICE"  # an actor sets it if its study asks for a GPU


def wants_gpu() -> bool:
    return os.environ.get(DEVICE_VARIABLE) == "cuda"


def torch_device() -> str:
    import torch

    return "cuda" if wants_gpu() and torch.cuda.is_available() else "cpu"
