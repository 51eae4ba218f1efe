#!/usr/bin/env bash
# One run on one GPU: slurm/submit run model=llava method=asd
#SBATCH --job-name=steerexp-run
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
source "${STEEREXP_SLURM:=$SLURM_SUBMIT_DIR/slurm}/job.sh"

steerexp "$@"
