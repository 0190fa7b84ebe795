"""Frames and targets as tensors, and the crops that are cut from them."""
