"""Reading frames and labels: images, videos, classes, data sets and labelling tools' exports."""
