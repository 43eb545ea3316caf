"""The graph of reads and shared fits, run in this process or on a dask cluster."""
