"""From a folder of pictures and captions to what training reads."""
