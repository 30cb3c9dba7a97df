"""What a study wants from the tables that it names: points, profiles and targets."""
