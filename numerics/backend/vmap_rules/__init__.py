"""Rules that let `torch.vmap` run the layers that it would refuse or run slowly."""
