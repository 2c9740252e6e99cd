"""Other programs' checkpoints with seeded weights, and what their makers' own code makes of them.

`stored/foreign.json` has each checkpoint's names and shapes, and `stored/foreign.safetensors` the makers' codes and
pixels. To write both again, put checkouts of taming-transformers, LlamaGen, DALL-E and DALLE-pytorch on PYTHONPATH and
run this file. It also imports checkpoints that their own objects saved, and prints the differences.
"""

import argparse
import json
import sys
import tempfile
import types
import zlib
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import MagicMock, patch

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
import yaml

STORED = Path(__file__).parent / "stored"
PIXELS = torch.from_numpy(np.random.default_rng(0).random((2, 3, 32, 32), np.float32))  # from 0 to 1
LAYERS = {"ch": 32, "ch_mult": [1, 1, 2], "num_res_blocks": 2, "attn_resolutions": [16], "resolution": 32}
LAYERS |= {"z_channels": 8, "in_channels": 3, "out_ch": 3, "double_z": False}
TAMING = {"ddconfig": LAYERS, "n_embed": 64, "embed_dim": 8, "lossconfig": {"target": "torch.nn.Identity"}}
VAE = {"image_size": 32, "num_layers": 2, "num_tokens": 64, "codebook_dim": 12, "hidden_dim": 16}
HPARAMS = {"dalle-pytorch": VAE | {"num_resnet_blocks": 2}, "dalle-pytorch-plain": VAE}
OPENAI = {"n_hid": 64, "n_blk_per_group": 1, "vocab_size": 512}
FORMATS = ("taming", "taming-gumbel", "llamagen", "openai", *HPARAMS)


def seeded(shapes):
    def one(name, shape):
        values = torch.from_numpy(np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32))
        if len(shape) > 1:
            return values * (1.5 / np.prod(shape[1:])) ** 0.5
        return 0.02 * values + name.endswith("weight")

    return {name: one(name, shape) for name, shape in shapes.items()}


@contextmanager
def classes(*paths):
    """Empty classes that pickle under these names."""
    made, modules = [], {}
    for path in paths:
        home, _, name = path.rpartition(".")
        for length in range(1, home.count(".") + 2):
            package = ".".join(home.split(".")[:length])
            modules.setdefault(package, types.ModuleType(package))
        made.append(type(name, (torch.nn.Module,), {"__module__": home}))
        setattr(modules[home], name, made[-1])
    with patch.dict(sys.modules, modules):
        yield made


def write_checkpoint(kind, weights, folder):
    """As its makers' scripts lay it out. Gives what to import."""
    folder.mkdir(parents=True, exist_ok=True)
    if kind.startswith("taming"):
        (folder / "model.yaml").write_text(yaml.safe_dump({"model": {"params": TAMING}}))
        with classes("pytorch_lightning.callbacks.model_checkpoint.ModelCheckpoint") as (callback,):
            state = weights | {"loss.discriminator.main.0.bias": torch.zeros(4)}
            torch.save({"state_dict": state, "callbacks": {callback: {"best_model_score": None}}}, folder / "last.ckpt")
        return folder / "last.ckpt"
    if kind == "openai":
        with classes("dall_e.encoder.Encoder", "dall_e.decoder.Decoder", "dall_e.utils.Conv2d") as (*halves, inner):
            for name, half in zip(("encoder", "decoder"), halves, strict=True):
                root = half()
                vars(root).update(OPENAI, **({"n_init": 128} if name == "decoder" else {}))
                for key in (key for key in weights if key.startswith(name)):
                    module = root
                    for step in key.split(".")[1:-1]:
                        module = module._modules.setdefault(step, inner())
                    module.register_parameter(key[-1], torch.nn.Parameter(weights[key]))
                torch.save(root, folder / f"{name}.pkl")
        return folder
    content = {"hparams": HPARAMS[kind], "weights": weights} if kind in HPARAMS else {"model": weights}
    torch.save(content | {"args": argparse.Namespace(lr=1e-4)}, folder / "vae.pt")
    return folder / "vae.pt"


def _original(kind):
    """The makers' model, and a function from it to its codes and its pixels from 0 to 1."""
    if kind == "openai":
        import dall_e

        def run(model):
            codes = model["encoder"](dall_e.map_pixels(PIXELS)).argmax(1)
            output = model["decoder"](F.one_hot(codes, 512).movedim(-1, 1).float())
            return codes, dall_e.unmap_pixels(output[:, :3].sigmoid())

        return torch.nn.ModuleDict({"encoder": dall_e.Encoder(**OPENAI), "decoder": dall_e.Decoder(**OPENAI)}), run
    if kind in HPARAMS:
        from dalle_pytorch import DiscreteVAE

        def run(model):
            codes = model.get_codebook_indices(PIXELS)
            return codes, (model.decode(codes) + 1) / 2

        return DiscreteVAE(**HPARAMS[kind]), run
    if kind == "llamagen":
        from tokenizer.tokenizer_image.vq_model import ModelArgs, VQModel

        model = VQModel(ModelArgs(64, encoder_ch_mult=[1, 1], decoder_ch_mult=[1, 1], z_channels=16))
    else:
        from taming.models.vqgan import GumbelVQ, VQModel

        schedule = {"temperature_scheduler_config": TAMING["lossconfig"]}
        model = VQModel(**TAMING) if kind == "taming" else GumbelVQ(**TAMING, **schedule)

    def run(model):
        with patch.object(torch.Tensor, "exponential_", lambda noise, **_: noise.fill_(1)):  # no Gumbel noise
            vectors, _, (*_, codes) = model.encode(2 * PIXELS - 1)
        return codes, (model.decode(vectors) + 1) / 2

    return model, run


def through(tokenizer):
    """Our codes and pixels, shaped like the makers'."""
    codes = tokenizer.encode(2 * PIXELS.movedim(1, -1)[:, None] - 1)
    return codes.flatten(), (tokenizer.decode(codes)[:, 0].movedim(-1, 1) + 1) / 2


@torch.no_grad()
def main():
    from diffusers import VQModel  # noqa: F401  (before the mocks, which its own imports would trip over)

    from genstudio import Tokenizer, import_tokenizer

    unused = "requests omegaconf youtokentome pkg_resources axial_positional_embedding ftfy dalle_pytorch.vae main"
    mocks = {name: MagicMock() for name in (*unused.split(), "pytorch_lightning")}
    mocks["pytorch_lightning"].LightningModule = torch.nn.Module
    mocks["main"].instantiate_from_config = lambda _: torch.nn.Identity()
    sys.modules.update(mocks)
    shapes, expected = {}, {}
    for kind in FORMATS:
        model, run = _original(kind)
        shapes[kind] = {name: list(weight.shape) for name, weight in model.state_dict().items()}
        model.eval().load_state_dict(seeded(shapes[kind]))
        codes, pixels = run(model)
        expected |= {f"{kind}/codes": codes.flatten().int(), f"{kind}/pixels": pixels.clamp(0, 1).contiguous()}
        with tempfile.TemporaryDirectory() as name:
            source = write_checkpoint(kind, model.state_dict(), Path(name))
            for half in ("encoder", "decoder") if kind == "openai" else ():
                torch.save(model[half], source / f"{half}.pkl")
            import_tokenizer(source, Path(name) / "out")
            ours = through(Tokenizer.load(Path(name) / "out"))
        different, apart = (ours[0] != codes.flatten()).sum(), (ours[1] - pixels.clamp(0, 1)).abs().max()
        print(
            f"{kind}: {different} of {codes.numel()} codes differ, of {len(codes.unique())} kinds; pixels {apart:.1e}"
        )
    (STORED / "foreign.json").write_text(json.dumps(shapes, separators=(",", ":")))
    safetensors.torch.save_file(expected, STORED / "foreign.safetensors")


if __name__ == "__main__":
    main()
