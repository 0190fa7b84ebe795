"""TensorRT: its runner, its two packages and the GPUs that they support, and an engine's record."""
