"""Joins the methods of a model with the stages, as compiled code."""
