"""Parameter studies with a verdict on every point. The interface is the study file and the workflow."""

__version__ = "0.1.0"
__all__ = ["__version__"]
