"""What the kernels are written with: vectors of float32, their arithmetic, and compilation."""
