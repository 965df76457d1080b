"""Link and ranking metrics, sharded over the ranks, beside the baselines'."""
