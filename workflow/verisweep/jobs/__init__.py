"""What the workflow's rules run: a module for each rule."""
