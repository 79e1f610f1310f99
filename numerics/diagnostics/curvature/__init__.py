"""The Hessian of the loss: its rank and its largest eigenvalue."""
