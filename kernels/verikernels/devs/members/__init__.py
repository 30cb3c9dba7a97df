"""What the body of an atomic class declares. The reference simulator runs these objects' methods directly."""
