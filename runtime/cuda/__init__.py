"""The CUDA drivers, and arrays, copies and networks on a GPU, as every back end shares them."""
