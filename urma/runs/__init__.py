"""The run folder: its layout, its record, its lock, and the migrations of earlier formats."""
