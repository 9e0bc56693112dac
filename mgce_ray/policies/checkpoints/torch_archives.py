"""Reading `torch.export` and TorchScript files on another device than the one that wrote them."""

import io
import re
import zipfile
from pathlib import Path

import torch

_GPUS = rb"(?:cuda|mps|xpu)"
_IN_GRAPH = re.compile(rb'\{"type": ?"' + _GPUS + rb'", ?"index": ?\w+\}')
_IN_CODE = re.compile(rb'torch\.device\("' + _GPUS + rb'(?::\d+)?"\)')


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
        return _IN_GRAPH.sub(f'{{"type": "{device}", "index": null}}'.encode(), content)
    if name.endswith(".py"):  # padded, because the archive refers to places in its code
        return _IN_CODE.sub(lambda found: f'torch.device("{device}")'.encode().ljust(len(found[0])), content)
    if content.startswith(b"PK\x03\x04") and zipfile.is_zipfile(io.BytesIO(content)):  # example inputs, by torch.save
        saved = io.BytesIO()
        torch.save(torch.load(io.BytesIO(content), map_location=device, weights_only=False), saved)
        return saved.getvalue()
    return content
