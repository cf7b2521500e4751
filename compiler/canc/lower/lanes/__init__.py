"""Batches of a network with rows in lanes: the program of one inference, with each float a vector of rows."""
