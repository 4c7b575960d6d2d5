"""Products of computed matrices, and attention."""
