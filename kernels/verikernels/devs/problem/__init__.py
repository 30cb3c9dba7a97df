"""What the engines and the reference simulator share: the classes of a model, its network and its layout."""
