"""From a rig and trained models to a verified bundle, and the tests of its targets."""
