"""What a network learns from: recordings or simulated scenes, cut into clips and batches."""
