"""The probe: a short spell of faster learning that predicts the online loss of learning the whole task."""
