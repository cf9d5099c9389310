"""The systems that are compared. Only `ours` imports distgnn, which the peers lack."""
