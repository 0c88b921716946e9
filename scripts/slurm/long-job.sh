#!/bin/bash
# A job that outlasts time limits, preemption, crashes and dead nodes, by requeueing itself.
#
#   sbatch [options] long-job.sh PROGRAM [ARGUMENTS...]
#
# The program resumes its checkpoint by itself. On SIGUSR1 or SIGTERM it saves, and exits with 75.
# A script around it must end in `exec`, or the signal ends that script.
#
#   INSTEP_MAX_RESTARTS    the most restarts, whatever their cause (50)
#   INSTEP_FINAL_STATUSES  exit statuses that a restart would not cure (1 2 3 8 126 127),
#   INSTEP_FINAL_SECONDS   if they come so soon after a start (600); later, they are crashes
#
# Options on sbatch's line override these. The warning must leave time for a few steps and a save.
# Each start takes as many nodes of the range as are free. Leave --ntasks-per-node out: with it,
# Slurm can stop short of the range's end.
#SBATCH --job-name=instep
#SBATCH --nodes=1-2
#SBATCH --gpus-per-node=4
#SBATCH --mincpus=8
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# First of all, as either signal would end this shell.
warned=0 terminated=0
trap 'warned=1' USR1
trap 'warned=1 terminated=$((terminated + 1))' TERM
trap 'trap "" USR1 TERM; wait' EXIT # The ranks may still be saving.
set -u

readonly preempted=75 timed_out=11 # INSTEP_EXIT_PREEMPTED, INSTEP_ERROR_TIMEOUT
readonly ended_by_sigterm=143
restarts=${SLURM_RESTART_COUNT:-0}
final_statuses=${INSTEP_FINAL_STATUSES:-1 2 3 8 126 127}

say() {
    printf 'long-job: %(%F %T)T %s\n' -1 "$*"
}

# finish STATUS MESSAGE
finish() {
    say "$2"
    exit "$1"
}

# read_number VARIABLE DEFAULT: sets $number.
read_number() {
    read -r number <<<"${!1:-}"
    [[ ${number:=$2} =~ ^[0-9]{1,9}$ ]] ||
        finish 1 "$1 is \"$number\"; it accepts a whole number, 0 or more"
    number=$((10#$number))
}

# When a node dies, Slurm requeues the job itself, and this script may have had no last word. So the
# next start looks in the log for the nodes that the last one had.
name_lost_nodes() {
    local log=/proc/$$/fd/1 nodes line
    [[ -f $log ]] || return
    nodes=$(sed -n "s/^long-job: .* job $SLURM_JOB_ID starts on \([^ ]*\) .*/\1/p" "$log" |
        tail -n 1)
    [[ -n $nodes ]] || return
    sinfo --noheader --Node --nodes="$nodes" --states=down,drain,fail,no_respond \
        --format='%N is %T: %E' | sort -u | while read -r line; do say "node $line"; done
}

# Runs the command on every rank, and returns its status.
run() {
    # srun would take an argument ":" as its own, so the command travels as one word.
    local command
    printf -v command ' %q' "$@"

    # A rank for each GPU, unless the job asked for a number of tasks.
    [[ -n ${SLURM_NTASKS:-} ]] || export SLURM_NTASKS_PER_NODE=${SLURM_GPUS_ON_NODE:-1}
    unset SLURM_GPUS_PER_NODE # srun would ask for so many, even where --gres has overridden it.

    srun --mpi=pmix --kill-on-bad-exit=1 --cpu-bind=none bash -c "exec --$command" &
    local launcher=$! is_told=0 heeded=0

    # The warning is repeated, as one that comes while the ranks are starting may reach none.
    while kill -0 "$launcher" 2>/dev/null; do
        if ((warned)); then
            ((is_told++)) || say "asking the program to save and stop"
            kill -USR1 "$launcher" 2>/dev/null
        fi
        # Slurm will kill this script together with ranks that are stuck, so it must act before.
        if ((heeded < terminated)); then
            heeded=$terminated
            heed_slurm "$ended_by_sigterm"
        fi
        sleep 1
    done
    wait "$launcher"
}

# srun's status is the highest of the ranks', so it is often that of one which srun itself ended.
# Its first complaint, after byte $1 of the log, has the cause. This sets $status and $culprit.
find_first_failure() {
    local complaint='^srun: error: ([^ ]+): (tasks? [-,0-9]+): (.*)' line
    [[ -f /proc/$$/fd/2 ]] || return
    line=$(tail -c "+$(($1 + 1))" "/proc/$$/fd/2" | grep -a -m 1 -E "$complaint")
    [[ $line =~ $complaint ]] || return
    culprit="${BASH_REMATCH[2]} on ${BASH_REMATCH[1]}"
    if [[ $line =~ exit\ code\ ([0-9]+)$ ]]; then
        status=${BASH_REMATCH[1]}
    fi
}

# SIGTERM comes from scancel, from the time limit and from preemption alike, and `scontrol requeue`
# would revive even a cancelled job. Only Slurm's record tells them apart.
why_slurm_ends_job() {
    local record
    record=$(squeue --noheader --states=all --jobs="$SLURM_JOB_ID" \
        --Format='State:40,Reason:40,RestartCnt:12,PreemptTime:40') || record=''
    local state reason count preempt_time
    read -r state reason count preempt_time <<<"$record"
    if [[ -z $state ]]; then
        ((terminated)) && echo unknown
    elif [[ $state == RUNNING ]]; then
        return
    elif [[ $count != "$restarts" ]]; then
        echo requeued
    elif [[ $reason == TimeLimit ]]; then
        echo time-limit
    elif [[ $preempt_time == [0-9]* ]]; then
        echo preemption
    else
        echo cancelled
    fi
}

# requeue STATUS CAUSE
requeue() {
    ((restarts < max_restarts)) ||
        finish "$1" "$2; giving up after $restarts restarts (INSTEP_MAX_RESTARTS)"
    say "$2; requeueing"
    for pause in 1 2 4 8 16 32; do # The controller may be busy.
        scontrol requeue "$SLURM_JOB_ID" && exit "$1"
        sleep "$pause"
        [[ $(why_slurm_ends_job) != cancelled ]] || finish "$1" "the job was cancelled"
    done
    finish "$1" "Slurm refuses to requeue the job; submit it again to go on"
}

# heed_slurm STATUS: returns only if Slurm is not ending the job.
heed_slurm() {
    case $(why_slurm_ends_job) in
    cancelled) finish "$1" "the job was cancelled" ;;
    unknown) finish "$1" "the job was ended, and Slurm does not say why; not requeueing" ;;
    requeued) finish "$1" "Slurm has requeued the job" ;;
    time-limit) requeue "$1" "the time limit came before the program had stopped" ;;
    preemption) requeue "$1" "the job was preempted" ;;
    esac
}

(($# > 0)) || finish 1 "usage: sbatch [options] long-job.sh PROGRAM [ARGUMENTS...]"
[[ -n ${SLURM_JOB_ID:-} ]] || finish 1 "this is a batch script: submit it with sbatch"
read_number INSTEP_MAX_RESTARTS 50 && max_restarts=$number
read_number INSTEP_FINAL_SECONDS 600 && final_seconds=$number
[[ $final_statuses =~ ^[0-9,\ ]*$ ]] ||
    finish 1 "INSTEP_FINAL_STATUSES is \"$final_statuses\"; it accepts numbers, such as \"1 2\""

((restarts == 0)) || name_lost_nodes
((restarts <= max_restarts)) ||
    finish 1 "Slurm requeued the job; giving up after $max_restarts restarts (INSTEP_MAX_RESTARTS)"
say "job $SLURM_JOB_ID starts on $SLURM_JOB_NODELIST (restart $restarts of at most $max_restarts)"

log_bytes=$(stat --dereference --format=%s "/proc/$$/fd/2")
run "$@"
status=$?
((status != 0)) || finish 0 "the program has finished"
culprit="the program on $SLURM_JOB_NODELIST"
find_first_failure "$log_bytes"
heed_slurm "$status"

if ((status == preempted)); then
    requeue "$status" "the program has saved and wants to go on"
elif ((status == timed_out)); then
    requeue "$status" "the program gave up waiting for a rank, which its message above names"
elif ((warned)); then
    requeue "$status" "the program was asked to stop, and ended with status $status"
elif ((status == 1 && restarts > 0)); then
    # A bad option would have shown in the first start, and srun and MPI fail with 1 too.
    requeue "$status" "$culprit failed with status $status"
elif ((SECONDS < final_seconds)) && [[ " ${final_statuses//,/ } " == *" $status "* ]]; then
    finish "$status" "$culprit failed with status $status, which a restart would not cure"
fi
requeue "$status" "$culprit failed with status $status"
