"""The probe: a little training at a larger step, which predicts the online loss of learning the whole task."""
