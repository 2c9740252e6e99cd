"""What a model has learned, measured against a dataset and written up as one HTML page."""
