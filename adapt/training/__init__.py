"""The only training loop, with its losses, auxiliary decoders, optimiser and moving average."""
