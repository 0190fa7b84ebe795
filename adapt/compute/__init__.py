"""Devices, processes and CUDA graphs. Nothing outside this folder knows whether there is a GPU."""
