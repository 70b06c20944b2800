"""Building, editing and saving models."""
