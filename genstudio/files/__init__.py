"""Reading and writing files: model folders, pictures, text and results."""
