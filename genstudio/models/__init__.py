"""The networks: tokenizer, generator and scorer, with the vocabulary that feeds them text."""
