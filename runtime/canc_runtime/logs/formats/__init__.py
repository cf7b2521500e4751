"""One module for each log format. logs/reading.py says what a reader offers, and logs/writing.py a writer."""
