#!/usr/bin/env bash
# A sweep as a job array. Task N adds the overrides on the Nth line of a file to the common ones,
# and trains in <run.dir>/trial-N. Blank lines and comments do not count.
#
#   printf '%s\n' seed=1 'seed=1 model.contrast.beta=0' > trials.txt
#   sbatch --array=1-2 launchers/sweep.sbatch trials.txt data.dir=data/shop run.dir=runs/sweep
#
#SBATCH --job-name=dhsl-sweep
#SBATCH --ntasks-per-node=1
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# SLURM runs a copy of this file, but remembers where the original lies.
launchers=${DHSL_LAUNCHERS:-$(scontrol show job "${SLURM_JOB_ID:?submit this file with sbatch}" |
    sed -n '/^ *Command=/ { s///; s|/[^/]*\.sbatch\( .*\)\?$||; p; }' | sed -n 1p)}
# shellcheck source=launchers/common.sh
source "$launchers/common.sh"

[[ -f ${1:-} ]] || die "the first argument must be a file with one trial's overrides on each line"
file=$1
shift
mapfile -t trials < <(tr -d '\r' <"$file" | grep -Ev '^\s*(#|$)')
task=${SLURM_ARRAY_TASK_ID:-0}
((task >= 1 && task <= ${#trials[@]})) ||
    die "$file has ${#trials[@]} trial(s): submit with --array=1-${#trials[@]}"

# xargs honours quotes as a shell does, and expands nothing.
words=$(xargs printf '%s\n' <<<"${trials[task - 1]}")
mapfile -t own <<<"$words"

folder=runs/sweep
for override in "$@" "${own[@]}"; do
    [[ $override != run.dir=* ]] || folder=${override#run.dir=}
done
if [[ $folder == [\"\']*[\"\'] ]]; then # quoted for Hydra
    folder=${folder%?}/trial-$task${folder: -1}
else
    folder+=/trial-$task
fi

echo "Trial $task: ${own[*]}"
train_and_requeue "$@" "${own[@]}" "run.dir=$folder"
