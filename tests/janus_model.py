"""A Janus with random weights, saved as transformers saves it."""

import tokenizers
import torch
import transformers

SPECIAL = {"image_token": "<image>", "boi_token": "<boi>", "eoi_token": "<eoi>"}
WORDS = ["<pad>", "<s>", "</s>", *SPECIAL.values(), "?", "User", "Assistant", ":", "a", "red", "fox", "on", "hill"]
CHAT = "{% for each in messages %}User: {{ each.content[0].text }} {% endfor %}Assistant:"


def save_janus(folder, width=64, layers=2, side=6, codes=64, dtype=torch.float32):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: at for at, word in enumerate(WORDS)}, "?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    words = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", bos_token="<s>", eos_token="</s>", extra_special_tokens=SPECIAL
    )
    processor = transformers.JanusProcessor(transformers.JanusImageProcessorPil(), words, CHAT)
    text = {"hidden_size": width, "intermediate_size": width * 11 // 4, "num_hidden_layers": layers}
    vision = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "projection_dim": width}
    vq = {"base_channels": 32, "channel_multiplier": [1, 1, 2], "num_res_blocks": 1, "latent_channels": 16}
    config = transformers.JanusConfig(
        text_config=text | {"model_type": "llama", "num_attention_heads": max(2, width // 128), "vocab_size": 16},
        vision_config=vision | {"image_size": 4 * side, "patch_size": 4, "num_image_tokens": side**2},
        vq_config=vq | {"num_embeddings": codes, "projection_dim": width, "image_token_embed_dim": width},
        image_token_id=3,
    )
    torch.manual_seed(0)
    model = transformers.JanusForConditionalGeneration(config).eval().requires_grad_(False)
    for weight in (each for each in model.parameters() if each.ndim > 1):
        weight.normal_(std=weight[0].numel() ** -0.5)
    codebook = model.model.vqmodel.quantize.embedding.weight
    codebook /= codebook.norm(dim=1, keepdim=True)
    model.generation_config.update(bos_token_id=1, pad_token_id=0, generation_kwargs={"boi_token_id": 4})
    model.generation_config.generation_kwargs = {"boi_token_id": 4}
    model.to(dtype).save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


def generate(model, processor, prompt, **options):
    """The codes, by transformers' documented way."""
    chat = [{"role": "user", "content": [{"type": "text", "text": prompt}]}]
    inputs = processor(text=processor.apply_chat_template(chat, add_generation_prompt=True), generation_mode="image")
    return model.generate(**inputs, generation_mode="image", do_sample=False, use_cache=True, **options)
