"""The student: its training input, its training from round to round, and its artefact."""
