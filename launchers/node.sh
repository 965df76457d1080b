#!/usr/bin/env bash
# One node's torchrun, which srun starts with the arguments that follow torchrun's own.
set -euo pipefail

# Node names need not resolve; the addresses that SLURM itself uses do.
address_of() {
    scontrol show node "$1" | grep -oP 'NodeAddr=\K\S+'
}

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
host=$(address_of "${nodes[0]}")
own=$(address_of "$SLURMD_NODENAME")
ranks=${DHSL_RANKS_PER_NODE:-${SLURM_GPUS_ON_NODE:-1}}
threads=$((${SLURM_CPUS_PER_TASK:-$SLURM_CPUS_ON_NODE} / ranks))
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$((threads > 1 ? threads : 1))}

exec "$DHSL_PYTHON" -m torch.distributed.run \
    --nnodes="$SLURM_JOB_NUM_NODES" --nproc_per_node="$ranks" \
    --max-restarts="${DHSL_MAX_RESTARTS:-0}" --local-addr="$own" \
    --rdzv-backend=c10d --rdzv-id="$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}" \
    --rdzv-endpoint="$host:${DHSL_PORT:-$((20000 + SLURM_JOB_ID % 10000))}" \
    --rdzv-conf="is_host=$((SLURM_NODEID == 0))" \
    "$@"
