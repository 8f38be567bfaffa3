"""Where features are computed: decoder processes, this machine's devices, and Dask."""
