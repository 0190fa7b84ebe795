"""A file for each verb. It checks the inputs, and builds the plan of a run."""
