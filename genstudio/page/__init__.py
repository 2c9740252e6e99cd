"""The page. Each tab is one file, and calls the studio for all that it does."""
