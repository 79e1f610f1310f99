"""A private copy of a model, with its data, its loss and what a trial on a few examples has shown of them."""
