"""From a program of calls to one C file, with its batch and decision functions."""
