"""The state of hidden units, over the whole network and layer by layer, and the layers that stand out."""
