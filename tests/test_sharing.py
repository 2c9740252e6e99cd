"""A pretrained text encoder, and a model's way to other people: its card, `share`, and its id on a hub."""

import hashlib
import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import tokenizers
import torch
import transformers
from huggingface_hub import ModelCard
from support import COLOURS, SMALL, rows_of

import genstudio
from genstudio import Studio
from genstudio.models.text_encoder import TextEncoder

WORDS = ["<pad>", "?", "a", "square", "disc", *COLOURS, "crimson"]


@pytest.fixture
def encoder(tmp_path):
    """A T5 to which "crimson" and "red" are the same."""
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: at for at, word in enumerate(WORDS)}, "?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>").save_pretrained(tmp_path / "t5")
    torch.manual_seed(0)
    model = transformers.T5Model(transformers.T5Config(vocab_size=10, d_model=24, d_kv=8, d_ff=16, num_layers=1))
    model.shared.weight.data[-1] = model.shared.weight.data[WORDS.index("red")]
    model.save_pretrained(tmp_path / "t5")
    return tmp_path / "t5"


def test_a_text_encoder_lends_its_words_and_travels_with_the_model(encoder, shapes, tiny, tmp_path, monkeypatch):
    def train(steps):
        changes = [*SMALL["generator"], f"text_encoder={encoder}"]
        return genstudio.train("generator", shapes, tmp_path / "run", tokenizer=tiny, steps=steps, set=changes)

    train(20)
    shutil.rmtree(encoder)
    read, sizes = TextEncoder.read, []
    monkeypatch.setattr(TextEncoder, "read", lambda self, ids: sizes.append(len(ids)) or read(self, ids))
    studio = Studio.load(genstudio.share(train(150), tmp_path / "shared"))
    assert set(sizes) == {1}  # training read the cache, and only sampling ran the encoder
    for word, channel in (("crimson", 0), ("green", 1), ("blue", 2)):
        pixels = torch.cat([each.pixels for each in studio.generate(f"a {word} square", 4, seed=0)])
        assert pixels[:, 6:10, 6:10].float().mean((0, 1, 2)).argmax() == channel
    assert torch.equal(studio.generate("a blue square", 1, seed=3)[0].pixels, pixels[3:])
    assert str(tmp_path) not in (tmp_path / "shared/README.md").read_text()


def test_a_card_follows_the_run_until_it_is_edited(shapes, tmp_path):
    def card(steps):
        genstudio.train("tokenizer", shapes, tmp_path, steps=steps, set=SMALL["tokenizer"])
        return (tmp_path / "README.md").read_text()

    assert "2 steps" in card(2)
    mine = card(3).replace("# A genstudio", "# My")
    assert "3 steps" in mine
    (tmp_path / "README.md").write_text(mine)
    assert card(4) == mine


def serve_as_hub(folder):
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    listing = [{"type": "file", "path": name, "size": len(content), "oid": "0" * 40} for name, content in files.items()]

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            facts = {"id": "someone/shapes", "sha": "1" * 40, "siblings": [{"rfilename": name} for name in files]}
            content = json.dumps(listing if "/tree/" in self.path else facts).encode()
            if "/resolve/" in self.path:
                content = files[self.path.split("/", 5)[5]]
            self.send_response(200)
            headers = {"Content-Length": len(content), "ETag": hashlib.sha256(content).hexdigest()}
            for name, value in (headers | {"X-Repo-Commit": facts["sha"]}).items():
                self.send_header(name, value)
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def test_a_shared_model_has_no_training_data_and_loads_by_its_id(tiny, run, spawn, tmp_path):
    assert run("share", tiny, "--out", tmp_path / "shared")[0] == 0
    kinds = {path.name for path in (tmp_path / "shared").rglob("*.*")}
    assert kinds == {"README.md", "config.json", "model.safetensors", "vocabulary.json", "words.json"}
    card = ModelCard.load(tmp_path / "shared/README.md")
    assert card.data.pipeline_tag == "text-to-image" and "150 steps" in card.text
    with serve_as_hub(tmp_path / "shared") as hub:
        others = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        local = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "home")}
        command = spawn(
            "sample", "a red disc", "--model", "someone/shapes", "--out", tmp_path / "out", env=others | local
        )
        assert command.wait() == 0, command.stderr.read()
        hub.shutdown()
    row = rows_of(tmp_path / "out/manifest.jsonl")[0]
    assert Studio.load(tiny).hash in row.values() and row["score"] is not None
