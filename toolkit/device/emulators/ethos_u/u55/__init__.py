"""The commands of the Ethos-U55 and U65, and what they do."""
