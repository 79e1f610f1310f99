"""All floating-point work: measuring, training and repairing models, and the problems and testbeds to try that on."""
