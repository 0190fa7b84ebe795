"""The fast path on a GPU, for ONNX Runtime and TensorRT alike: lanes, their resize and their check."""
