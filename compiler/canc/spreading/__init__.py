"""Doing the same work on many items: in this process, on local cores, or on a Dask cluster."""
