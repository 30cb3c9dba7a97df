"""Observables and tallies: what a model asks for, and how their values are read from a run."""
