"""The microkernels of the signal operators."""
