"""Files, progress, hardware and threads: what every stage needs of the machine."""
