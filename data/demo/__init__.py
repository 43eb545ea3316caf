"""The built-in stores: `demo`, captured from a real model, and `planted`, which is synthetic."""
