"""The HTML pages of `canc eval --report` and `canc inspect --report`."""
