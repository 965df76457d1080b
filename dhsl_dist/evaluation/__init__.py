"""Link and ranking metrics, sharded over the ranks, and the fit of the ranking head."""
