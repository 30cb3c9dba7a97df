"""The files in a study's results folder."""
