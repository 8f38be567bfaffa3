"""The cache between the two stages, and the types that both share. Only this package knows HDF5."""
