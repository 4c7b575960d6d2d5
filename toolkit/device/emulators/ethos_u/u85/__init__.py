"""The commands of the Ethos-U85, and what they do."""
