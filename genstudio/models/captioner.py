"""An image-to-text model such as BLIP or SmolVLM. Only safetensors are read, and none of its code is run."""

from pathlib import Path

import torch
from PIL import Image

from genstudio.errors import StudioError, one_line
from genstudio.hardware import pick_dtype

MOST_PIECES = 60
DESCRIBE = "Describe this picture in one short sentence."


class PublishedCaptioner:
    def __init__(self, folder: Path, name: str, device: torch.device) -> None:
        import transformers

        self.name = name
        try:
            self.processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=False)
            self.model = transformers.AutoModelForImageTextToText.from_pretrained(
                folder, dtype=pick_dtype("auto", device), use_safetensors=True, trust_remote_code=False
            )
            if not hasattr(self.processor, "image_processor"):  # older models have no processor that joins the two
                self.processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except Exception as error:  # transformers raises many kinds
            raise StudioError(f"cannot load {name} as an image-to-text model: {one_line(error)[:200]}") from None
        self.model.to(device).eval()
        self.chats = bool(getattr(self.processor, "chat_template", None))
        if self.chats and hasattr(self.processor.image_processor, "do_image_splitting"):
            self.processor.image_processor.do_image_splitting = False  # a sentence does not need 17 tiles

    @torch.no_grad()
    def write(self, images: list[Image.Image], question: str | None = None) -> list[str]:
        """The likeliest caption of each picture, or answer."""
        if self.chats:
            turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question or DESCRIBE}]}
            texts = [self.processor.apply_chat_template([turn], add_generation_prompt=True)] * len(images)
            options = {"padding": True, "padding_side": "left", "return_tensors": "pt"}
            inputs = self.processor(images=[[image] for image in images], text=texts, **options)
        elif question:
            raise StudioError(f"{self.name} only writes captions; questions need a model with a chat template")
        else:
            inputs = self.processor(images=images, return_tensors="pt")
        inputs = inputs.to(self.model.device, self.model.dtype)
        ids = self.model.generate(**inputs, max_new_tokens=MOST_PIECES, do_sample=False)
        given = inputs["input_ids"].shape[1] if self.chats and not self.model.config.is_encoder_decoder else 0
        return [
            " ".join(text.split()) for text in self.tokenizer.batch_decode(ids[:, given:], skip_special_tokens=True)
        ]
