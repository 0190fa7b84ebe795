"""Forward passes outside training: a model's, and DINOv2's."""
