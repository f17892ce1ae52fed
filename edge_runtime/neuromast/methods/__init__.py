"""Localisation methods, behind one interface and one table of names."""
