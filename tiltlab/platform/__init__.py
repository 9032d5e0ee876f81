"""The grid, the cluster, the store, data and statistics. It knows no study."""
