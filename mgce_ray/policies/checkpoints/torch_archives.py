"""Reading `torch.export` and TorchScript files on another device than the one that wrote them."""

import io
import re
import zipfile
from pathlib import Path

import torch

ZIP_MAGIC = b"PK\x03\x04"
# How the archives spell a device. torch does not document this, so tests/policies/test_networks.py checks it.
_GPUS = rb"(?:cuda|mps|xpu)"
_GPU_IN_GRAPH = re.compile(rb'\{"type": ?"' + _GPUS + rb'", ?"index": ?\w+\}')
_GPU_IN_CODE = re.compile(rb'torch\.device\("' + _GPUS + rb'(?::\d+)?"\)')


def moved_archive(path: Path, device: str) -> io.BytesIO:
    """A copy of the file in which `device` replaces every GPU.

    `torch.export.load` has no `map_location`, and that of `torch.jit.load` misses the devices in traced code.
    """
    copy = io.BytesIO()
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(copy, "w") as target:
        for name in source.namelist():
            target.writestr(name, _moved(name, source.read(name), device))
    copy.seek(0)
    return copy


def _moved(name: str, content: bytes, device: str) -> bytes:
    if name.endswith(".json"):
        return _GPU_IN_GRAPH.sub(f'{{"type": "{device}", "index": null}}'.encode(), content)
    if name.endswith(".py"):  # padded, because the archive refers to places in its code
        return _GPU_IN_CODE.sub(lambda match: f'torch.device("{device}")'.encode().ljust(len(match[0])), content)
    if content.startswith(ZIP_MAGIC) and zipfile.is_zipfile(io.BytesIO(content)):  # example inputs, by torch.save
        saved = io.BytesIO()
        torch.save(torch.load(io.BytesIO(content), map_location=device, weights_only=False), saved)
        return saved.getvalue()
    return content
