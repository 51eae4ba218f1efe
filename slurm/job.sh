# What the batch scripts share.
set -eo pipefail
source "$STEEREXP_SLURM/site.sh"
export PYTHONUNBUFFERED=1

# Run steerexp, and exit with its status. SLURM sends USR1 shortly before the time limit, and the
# job then queues itself again; after pre-emption SLURM does that. Stored answers are not repeated.
steerexp() {
    local status=0 is_out_of_time=
    trap 'is_out_of_time=1' USR1
    python -m steerexp "$@" &  # in the background, or bash would hold the signal back
    local pid=$!
    wait $pid || status=$?
    if [[ $is_out_of_time ]] && ((status)); then
        kill $pid || true
        wait $pid || true
        if ((${SLURM_RESTART_COUNT:-0} < STEEREXP_MAX_REQUEUES)); then
            scontrol requeue "$SLURM_JOB_ID"
        fi
    fi
    exit $status
}
