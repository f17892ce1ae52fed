"""Recordings: tables of samples in files."""
