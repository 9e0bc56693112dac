"""Describing a scenario's image with a multimodal model behind an OpenAI-compatible endpoint."""

import base64
import io
import os

import urllib3
from PIL import Image

from mgce_ray.common.errors import UserError

KEY_VARIABLE = "MGCE_ENDPOINT_KEY"
RETRIES = urllib3.Retry(
    4, allowed_methods=None, status_forcelist=(408, 429, 500, 502, 503, 504), backoff_factor=0.5, raise_on_status=False
)


def describe_at(endpoint: str, model: str, image: bytes, prompt: str, key: str | None = None) -> str:
    Image.open(io.BytesIO(image)).convert("RGB").save(png := io.BytesIO(), "PNG")
    picture = {"url": f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"}
    content = [{"type": "text", "text": prompt}, {"type": "image_url", "image_url": picture}]
    url, key = f"{endpoint.rstrip('/')}/chat/completions", key or os.environ.get(KEY_VARIABLE)
    try:
        answer = urllib3.request(
            "POST", url, json={"model": model, "messages": [{"role": "user", "content": content}]},
            headers={"Authorization": f"Bearer {key.strip()}"} if key else None, retries=RETRIES, redirect=False,
            timeout=urllib3.Timeout(connect=10, read=300),
        )  # fmt: skip
    except urllib3.exceptions.HTTPError as error:
        raise UserError(f"embed: {url} does not answer ({error}). Check the endpoint.") from error
    if answer.status != 200:
        remedy = f"Set {KEY_VARIABLE} to its key." if answer.status in (401, 403) else "Check the endpoint and model."
        raise UserError(f"embed: {url} answered {answer.status}: {answer.data[:200]!r}. {remedy}")
    try:
        text = answer.json()["choices"][0]["message"]["content"].strip()
    except (ValueError, LookupError, TypeError, AttributeError):
        text = ""
    if not text:
        raise UserError(f"embed: {url} gave no description: {answer.data[:200]!r}. Check that the model takes images.")
    return text
