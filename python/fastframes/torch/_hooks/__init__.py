"""Connects the other packages to torch: the tables of patches, and what switches them on."""
