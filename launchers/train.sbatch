#!/usr/bin/env bash
# Train on any number of nodes. Before the time limit the job saves and requeues itself.
#
#   sbatch --nodes=2 --gpus-per-node=8 --cpus-per-task=32 --time=4:00:00 \
#       launchers/train.sbatch data.dir=data/shop run.dir=runs/shop
#
#SBATCH --job-name=dhsl-train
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

train_and_requeue "$@"
