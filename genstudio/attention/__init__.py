"""What a code may look at: the order of drawing, the patterns, and the windows that follow from both."""
