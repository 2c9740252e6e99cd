"""The commands that bring models in and send them out: `import` and `share`."""

from pathlib import Path

from genstudio.progress import say


def import_tokenizer(source: str, /, *, out: Path, config: Path | None = None, size: int | None = None) -> None:
    """Turn another program's tokenizer into a folder that generators can train on.

    Args:
        source: A diffusers VQModel or a Janus, by folder or Hugging Face id; a checkpoint of taming-transformers,
            LlamaGen or DALLE-pytorch; or the folder with OpenAI's encoder.pkl and decoder.pkl.
        out: The folder to write, which must be new or empty.
        config: The YAML of a taming-transformers checkpoint, if it is not beside it.
        size: The side in pixels at which generators train on it, unless they are told otherwise.
    """
    from genstudio.importing.convert import import_tokenizer as convert

    spec = convert(source, out, config=config, size=size)
    origin, side = spec.imported and spec.imported.origin, spec.size[0] // spec.model.stride
    say(f"Imported a tokenizer from {origin} to {out}: {spec.size[0]} px become {side}×{side} codes.")


def share(model: str, /, *, out: Path) -> None:
    """Copy a model, with a card and without the rest of its run, to a folder that is ready to upload.

    Args:
        model: A run's or a model's folder.
        out: The folder to write, which must be new or empty.
    """
    from genstudio.sharing import share as copy

    say(f"Read and complete {copy(model, out) / 'README.md'}. Then `hf upload YOU/NAME FOLDER` publishes the folder.")
