"""From the files that come with a request to the codes that are given, and from what is drawn back to pixels."""
