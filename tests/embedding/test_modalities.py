import io
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
from helpers import write_study
from PIL import Image

import mgce_ray
from mgce_ray import UserError
from mgce_ray.core.embedding_spec import EmbeddingSpec
from mgce_ray.core.study_file import load_play_study
from mgce_ray.datasets import make_scores
from mgce_ray.embedding import endpoint
from mgce_ray.workflows.scenario_embeddings import study_descriptions

real_encoders = pytest.mark.skipif(not os.environ.get("MGCE_TEST_ENCODERS"), reason="set MGCE_TEST_ENCODERS=1")
Image.new("RGB", (8, 8), "red").save(PICTURE := io.BytesIO(), "JPEG")
GOOD = 200, {"choices": [{"message": {"content": " A red room. "}}]}


@pytest.fixture
def server(monkeypatch):
    """Its URL, the answers that it will give, and the requests that it got."""
    monkeypatch.setattr(endpoint, "RETRIES", endpoint.RETRIES.new(backoff_factor=0))
    answers, requests = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append((self.path, self.headers, json.loads(self.rfile.read(int(self.headers["content-length"])))))
            status, body = answers.pop(0)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}/v1", answers, requests
        running.shutdown()


def test_the_endpoint_is_retried_and_gets_the_picture_and_the_key(server, monkeypatch):
    url, answers, requests = server
    monkeypatch.setenv("MGCE_ENDPOINT_KEY", "secret")
    answers += [(429, {}), (503, {}), GOOD]
    assert endpoint.describe_at(url, "eye", PICTURE.getvalue(), "Look.") == "A red room."
    path, headers, body = requests[2]
    assert (path, headers["Authorization"], body["model"]) == ("/v1/chat/completions", "Bearer secret", "eye")
    assert body["messages"][0]["content"][1]["image_url"]["url"].startswith("data:image/png;base64,iVBOR")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([(401, {})], "MGCE_ENDPOINT_KEY"),
        ([(500, {})] * 5, "500"),
        ([(307, {})], "307"),
        ([(200, [])], "no description"),
    ],
)
def test_the_endpoints_errors_are_explained(server, given, message):
    url, answers, requests = server
    answers += given
    with pytest.raises(UserError, match=message):
        endpoint.describe_at(url, "eye", PICTURE.getvalue(), "Look.")
    assert len(requests) == len(given)


@real_encoders
@pytest.mark.usefixtures("ray_running")
def test_the_real_encoders_tell_scenarios_apart_and_are_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    scenarios = {"a": {"game": "spread"}, "b": {"game": "pursuit", "params": {"obstacles": 8}}}
    study = load_play_study(write_study(tmp_path, scenarios=scenarios, strategies={"r": "random"}))
    encoding = EmbeddingSpec.model_validate("image, text, situation")
    first, second = study_descriptions(study, encoding, 1, None)
    for modality in encoding.modalities:
        assert first.vectors[modality].shape == (768,)
        assert 0.01 < np.abs(first.vectors[modality] - second.vectors[modality]).mean() < 2
    monkeypatch.setattr("mgce_ray.embedding.modalities.Encoder.encode", None)
    assert (study_descriptions(study, encoding, 1, None)[0].vectors["situation"] == first.vectors["situation"]).all()


@real_encoders
@pytest.mark.usefixtures("ray_running")
def test_a_table_with_files_and_an_endpoint_is_fused_and_ablated(tmp_path, monkeypatch, server):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    url, answers, _ = server
    answers += [(200, {"choices": [{"message": {"content": text}}]}) for text in ("A maze.", "Open ground.")]
    for colour in ("red", "blue"):
        Image.new("RGB", (64, 64), colour).save(tmp_path / f"{colour}.png")
    scores, tags, _ = make_scores(strategies=4, scenarios=4)
    files = {"image": ["red.png", "blue.png"] * 2, "description": ["Run away.", "Catch it."] * 2}
    pd.DataFrame({"scenario": tags["scenario"], **files}).to_csv(tmp_path / "scenarios.csv", index=False)
    options = {"tags": tags, "scenarios": tmp_path / "scenarios.csv", "endpoint": url, "situation_model": "eye"}
    model = mgce_ray.fit(scores, tmp_path / "model", embed="image,text,situation", model="mgce", **options)
    assert model.dataset.features["base"].std(0).max(1).min() > 0.5 and not answers
    pd.testing.assert_frame_equal(mgce_ray.profile(tmp_path / "model"), mgce_ray.profile(model))
    table = mgce_ray.compare(scores, ablation=True, seeds=1, **options)
    assert len(table) == 8 and "mgce w/o TRS" in set(table["model"]) and table["mae"].nunique() > 2


def test_a_missing_description_is_named():
    scores, tags, _ = make_scores(strategies=4, scenarios=4)
    with pytest.raises(UserError, match="'c00' has no `description`"):
        mgce_ray.fit(scores, scenarios=tags[["scenario"]], embed="text")
