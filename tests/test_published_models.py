"""Models in transformers' format, with small random weights: rerankers, and features for losses and distances."""

import json
import shutil

import pytest
import tokenizers
import torch
import transformers
from support import SMALL, encoded, rows_of, write

import genstudio
from genstudio import Studio

TOWER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
PICTURES = {"image_mean": [0.5, 0.4, 0.3], "image_std": [0.3, 0.3, 0.3]}


def save_reranker(folder, family):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<pad>": 0, "a": 1, "<end>": 2, "fox": 3}, "<pad>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>").save_pretrained(folder)
    sizes = {"size": {"height": 32, "width": 32}, "crop_size": {"height": 32, "width": 32}}
    (folder / "preprocessor_config.json").write_text(
        json.dumps({"image_processor_type": f"{family}ImageProcessor", **sizes, **PICTURES})
    )
    config = getattr(transformers, f"{family}Config")(
        text_config={
            **TOWER,
            "vocab_size": 4,
            "max_position_embeddings": 8,
            "bos_token_id": 1,
            "eos_token_id": 2,
            "pad_token_id": 0,
        },
        vision_config={**TOWER, "image_size": 32, "patch_size": 8},
    )
    torch.manual_seed(0)
    model = getattr(transformers, f"{family}Model")(config).eval()
    model.save_pretrained(folder)
    return model


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resnet")
    transformers.ResNetModel(
        transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    ).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(PICTURES))
    return folder


@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
def test_scores_are_the_models_own_cosines(family, tmp_path):
    model = save_reranker(tmp_path, family)
    results = Studio.load(reranker=tmp_path).generate("a fox", 3, 3, seed=0)
    processor = transformers.AutoProcessor.from_pretrained(tmp_path)
    inputs = processor(
        text=["a fox"], images=[each.image for each in results], padding="max_length", max_length=8, return_tensors="pt"
    )
    output = model(**inputs)
    assert [each.score for each in results] == pytest.approx(
        (output.image_embeds @ output.text_embeds[0]).tolist(), abs=0.02
    )


def test_a_model_that_is_no_reranker_is_refused(refused, resnet, tmp_path):
    assert "rerank" in refused("sample", "a fox", "--reranker", resnet, "--out", tmp_path)


def test_photo_losses_train_and_resume(resnet, shapes, tmp_path):
    changes = [*SMALL["tokenizer"], f"perceptual_model={resnet}", "adversarial_start=0", "crops=2"]
    for steps in (40, 60):
        genstudio.train("tokenizer", shapes, tmp_path, config="photos", size=16, steps=steps, set=changes)
    first, *_, last = rows_of(tmp_path / "metrics.jsonl")
    assert last["step"] == 60 and last["perceptual"] < first["perceptual"] and last["psnr"] > first["psnr"]
    assert min(first["adversary_loss"], last["adversary_loss"]) < 1.9  # 2 is knowing nothing


def test_the_feature_model_is_named_in_the_report(run, resnet, shapes, tiny, tmp_path):
    _, out, _ = run(
        "evaluate", shapes, "--model", tiny, "--features", resnet, "--samples", 8, "--out", tmp_path, "--json"
    )
    assert json.loads(out)["feature_model"] == str(resnet) and json.loads(out)["frechet_distance"] > 0


def test_a_published_model_captions_and_a_clip_searches(run, refused, tmp_path):
    save_reranker(folder := tmp_path / "clip", "CLIP")
    text = {**TOWER, "vocab_size": 4, "bos_token_id": 1, "eos_token_id": 2, "sep_token_id": 2, "pad_token_id": 0}
    config = transformers.BlipConfig(text_config=text, vision_config={**TOWER, "image_size": 32, "patch_size": 8})
    blip = transformers.BlipForConditionalGeneration(config)
    blip.text_decoder.cls.predictions.decoder.bias.data[3] = blip.text_decoder.cls.predictions.bias.data[3] = 50
    blip.save_pretrained(shutil.copytree(folder, tmp_path / "blip"))
    data = write(tmp_path / "data", {"x.png": encoded(), "y.jpg": encoded("blue", kind="JPEG")})
    assert run("caption", data, "--model", tmp_path / "blip")[0] == 0
    assert (data / "y.txt").read_text().endswith("fox fox\n")
    assert "chat template" in refused("ask", data / "x.png", "what?", "--model", tmp_path / "blip")
    assert "image-to-text" in refused("ask", data / "x.png", "what?", "--model", folder)
    best, other = genstudio.search(data, "a fox", folder)
    assert best["score"] > other["score"]


def test_a_detector_gives_regions_once(shapes, monkeypatch, tmp_path):
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"])
    detr = transformers.DetrForObjectDetection(
        transformers.DetrConfig(backbone_config=backbone, num_queries=2, id2label={0: "blot"}, **sizes)
    )
    detr.class_labels_classifier.bias.data[0] = 20
    detr.save_pretrained(tmp_path / "detr")
    settings = {"image_processor_type": "DetrImageProcessor", "size": {"shortest_edge": 32, "longest_edge": 64}}
    write(tmp_path, {"detr/preprocessor_config.json": settings})
    changes = ["input=regions", f"detector={tmp_path / 'detr'}", "width=32", "layers=1", "batch_size=4"]
    critic = genstudio.Critic.load(genstudio.train("critic", shapes, tmp_path / "run", steps=2, set=changes))
    view = critic.look(shapes / "000.png")
    assert (view.boxes[0, :, 2] > 0).sum() == 3 and critic.vocabulary.text_of(view.tags[0, 1, :1].tolist()) == "blot"
    monkeypatch.setattr("genstudio.data.regions.Detector", None)
    assert len(genstudio.search(shapes, "a red disc", tmp_path / "run")) == 48
