"""From a prompt to codes, a step at a time."""
