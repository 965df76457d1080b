"""Fast kernels and fused backward passes, each tested against its plain form."""
