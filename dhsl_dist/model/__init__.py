"""DHSL-Cu in plain PyTorch. `network.Network.objective` is one step, and the place to start."""
