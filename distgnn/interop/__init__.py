"""The user's own models, and our batches in the forms of DGL and PyG, which are imported on use."""
