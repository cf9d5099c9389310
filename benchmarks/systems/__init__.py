"""The systems that are compared. Only `ours` imports distgnn, which the peers lack."""

import torch

# PyG 2.8 calls this when it is imported, and torch 2.16 lacks it.
vars(torch.jit).setdefault("script", lambda function: function)
