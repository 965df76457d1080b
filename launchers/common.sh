# shellcheck shell=bash
# What the batch scripts share. docs/clusters.md lists the variables that they read.

# Runs torchrun on every node of the allocation. When the job is signalled, the trainer saves and
# the job goes back into the queue. Returns the trainer's status.
train_and_requeue() {
    local python=${DHSL_PYTHON:-python} gpus=${SLURM_GPUS_ON_NODE:-1}
    local first_node address
    first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
    # Node names need not resolve; this address does.
    address=$(scontrol show node "$first_node" | grep -oP 'NodeAddr=\K\S+')

    # Signals to torchrun would kill it. A file reaches the ranks, which agree on when to stop.
    local attempt=${SLURM_RESTART_COUNT:-0} signalled=
    export DHSL_STOP_FILE=$PWD/.dhsl-stop-$SLURM_JOB_ID-$attempt
    trap 'signalled=yes; touch "$DHSL_STOP_FILE"' USR1 TERM

    srun --ntasks-per-node=1 --kill-on-bad-exit=1 \
        ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \
        "$python" -m torch.distributed.run \
        --nnodes="$SLURM_JOB_NUM_NODES" --nproc_per_node="${DHSL_RANKS_PER_NODE:-$gpus}" \
        --rdzv-backend=c10d --rdzv-id="$SLURM_JOB_ID-$attempt" \
        --rdzv-endpoint="$address:${DHSL_PORT:-$((20000 + SLURM_JOB_ID % 10000))}" \
        -m dhsl_dist.train "$@" &
    local step=$! status=0
    while kill -0 "$step" 2>/dev/null; do wait "$step" || true; done # a signal interrupts `wait`
    wait "$step" || status=$?

    # The trainer removes the file only if it stopped with steps left to do.
    if [[ -e $DHSL_STOP_FILE || -z $signalled || $status != 0 ]]; then
        rm -f "$DHSL_STOP_FILE"
        return "$status"
    fi
    if ((attempt >= ${DHSL_MAX_REQUEUES:-100})); then
        echo "error: saved, but requeued $attempt times already: submit the job again" >&2
        return 1
    fi
    echo "Saved; requeueing."
    scontrol requeue "$SLURM_JOB_ID"
}
