"""Summaries, files, reports and saved models. They read a result, and are not read by it."""
