"""Other programs' tokenizers, turned into tokenizer folders."""
