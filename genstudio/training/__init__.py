"""One loop that trains every kind of model: it takes a task, an engine and a run folder."""
