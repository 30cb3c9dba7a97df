"""A numerical function of one point, compiled for many: for a GPU thread each, or for all cores."""
