"""Exports, measured in the programs that read them."""
