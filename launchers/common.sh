# shellcheck shell=bash
# What the batch scripts share. They set $launchers to this folder first.
# docs/clusters.md lists the variables that can be set.
: "${launchers:?}"

if [[ -z ${DHSL_PYTHON:-} ]]; then
    DHSL_PYTHON=$launchers/../.venv/bin/python
    [[ -x $DHSL_PYTHON ]] || DHSL_PYTHON=python3
fi
export DHSL_PYTHON

die() {
    echo "error: $*" >&2
    exit 2
}

# Trains on every node of the allocation. If the job is signalled or pre-empted, the trainer saves
# and the job goes back into the queue.
train_and_requeue() {
    local job=$SLURM_JOB_ID attempt=${SLURM_RESTART_COUNT:-0} signalled=
    # One task of an array has the array's own number, and that would requeue them all.
    [[ -z ${SLURM_ARRAY_JOB_ID:-} ]] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID

    # USR1 would kill torchrun. A file reaches the ranks, which agree on when to stop.
    export DHSL_STOP_FILE=${DHSL_STOP_DIR:-$PWD}/.dhsl-stop-$job-$attempt
    [[ -w ${DHSL_STOP_FILE%/*} ]] ||
        die "cannot write in ${DHSL_STOP_FILE%/*}: set DHSL_STOP_DIR to a shared folder"
    # Once only: a second signal would put back the file that the trainer has removed.
    trap '[[ -n $signalled ]] || { signalled=yes; : >"$DHSL_STOP_FILE"; }' USR1 TERM

    # Since SLURM 22.05, srun does not inherit --cpus-per-task.
    srun --ntasks-per-node=1 --ntasks="$SLURM_JOB_NUM_NODES" --kill-on-bad-exit=1 --export=ALL \
        ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \
        "$BASH" "$launchers/node.sh" -m dhsl_dist.train "$@" &
    local step=$! status=0
    while kill -0 "$step" 2>/dev/null; do wait "$step" || true; done # a signal interrupts `wait`
    trap '' USR1 TERM # requeueing sends TERM to this script too
    wait "$step" || status=$?

    # The trainer removes the file only if it stopped with steps left to do.
    local record unfinished=
    [[ -z $signalled || -e $DHSL_STOP_FILE ]] || unfinished=yes
    rm -f "$DHSL_STOP_FILE" # now, as SLURM may kill a requeued script before it exits
    record=$(scontrol show job "$job")
    # Otherwise it was cancelled, or SLURM is requeueing it already.
    [[ $record == *JobState=RUNNING* ]] || return "$status"
    if ((status == 0)); then
        [[ -n $unfinished ]] || return 0
    elif [[ $record != *\ PreemptTime=[0-9]* ]]; then
        # Pre-emption sends TERM to torchrun, which reports failure even though the ranks saved.
        return "$status"
    fi
    ((attempt < ${DHSL_MAX_REQUEUES:-100})) ||
        die "the job has been requeued $attempt time(s) already: submit it again to resume"
    echo "Requeueing job $job."
    scontrol requeue "$job"
}
