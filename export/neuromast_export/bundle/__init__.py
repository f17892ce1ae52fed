"""Write a bundle, score it, and put it in place."""

from neuromast_export.bundle.writer import export_bundle

__all__ = ["export_bundle"]
