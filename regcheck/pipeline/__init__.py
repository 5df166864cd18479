"""Register, run, decide and release: the steps that every front end shares."""
