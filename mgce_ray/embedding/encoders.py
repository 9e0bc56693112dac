"""Pretrained image and text encoders. Each is loaded once in a process, from the Hugging Face hub or a folder."""

import io
from functools import cache
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from mgce_ray.common.errors import UserError

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DESCRIPTION_TOKENS = 40  # a sentence or two; generating them is the slowest step
TEXT_TOKENS = 512  # the most that BERT reads at once


@torch.inference_mode()
def encode_image(model: str, image: bytes) -> np.ndarray:
    inputs = _load("AutoImageProcessor", model)(_opened(image), return_tensors="pt").to(DEVICE)
    return _load("AutoModel", model)(**inputs).pooler_output.flatten().cpu().numpy()


@torch.inference_mode()
def encode_text(model: str, text: str) -> np.ndarray:
    """The mean over the tokens. A long text is read in parts, not cut short."""
    options = {"truncation": True, "max_length": TEXT_TOKENS, "padding": True, "return_overflowing_tokens": True}
    inputs = _load("AutoTokenizer", model)(text, return_tensors="pt", **options).to(DEVICE)
    states = _load("AutoModel", model)(inputs["input_ids"], inputs["attention_mask"]).last_hidden_state
    return states[inputs["attention_mask"].bool()].mean(0).cpu().numpy()


@torch.inference_mode()
def describe_here(model: str, image: bytes, prompt: str) -> str:
    processor = _load("AutoProcessor", model)
    turn = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}]
    text = processor.apply_chat_template(turn, add_generation_prompt=True)
    # Cutting the picture into tiles would cost seventeen times as much.
    untiled = {"do_image_splitting": False} if hasattr(processor.image_processor, "do_image_splitting") else {}
    inputs = processor(text=text, images=[_opened(image)], return_tensors="pt", **untiled).to(DEVICE)
    generator = _load("AutoModelForImageTextToText", model)
    tokens = generator.generate(**inputs, max_new_tokens=DESCRIPTION_TOKENS, do_sample=False)
    return processor.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True).strip()


@cache
def _load(auto_class: str, model: str) -> Any:
    transformers.logging.set_verbosity_error()
    try:
        if not auto_class.startswith("AutoModel"):
            return getattr(transformers, auto_class).from_pretrained(model, trust_remote_code=False)
        return (
            getattr(transformers, auto_class)
            .from_pretrained(model, trust_remote_code=False, dtype="float32")
            .to(DEVICE)
        )
    except (OSError, ValueError) as error:
        raise UserError(f"embed: cannot load the model {model!r}: {error!s:.300}") from error


def _opened(image: bytes) -> Image.Image:
    return Image.open(io.BytesIO(image)).convert("RGB")
