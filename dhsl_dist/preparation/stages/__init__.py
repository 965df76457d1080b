"""From rows to partitions: the tasks that Dask runs."""
