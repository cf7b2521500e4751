"""Running a detector on live python-can interfaces. Nothing here sends a frame."""
