"""Compiling for the Ethos-U55, U65 and U85, with Vela."""
