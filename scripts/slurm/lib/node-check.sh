# shellcheck shell=bash
# The check of one node, for the prolog and the health check. Slurm gives those no PATH and no arguments.
# Each of them defines gpus_are_free, which asks Slurm whether no other job has the GPUs under test.

# shellcheck source=scripts/slurm/lib/common.sh
source "${here:?}/lib/common.sh"
# shellcheck source=scripts/slurm/lib/locks.sh
source "$here/lib/locks.sh"

# Not 1 or 2, with which bash itself gives up on a broken configuration.
readonly drained=42
readonly time_limit=29 probes_end=24 least_search=8 # seconds
readonly least_room=16384 # KiB
readonly quick=(--stall-timeout 2 -e 8M -f 4)
metrics=''

load_configuration() {
  local file
  drain=no expect_gpus='' prometheus='' options=() boot_grace=600 history=50
  reports=/var/log/ncclprobe spare_reports=/run/ncclprobe
  for file in "${NCCLPROBE_CONF:-}" "$(dirname -- "$0")/ncclprobe.conf" /etc/ncclprobe.conf; do
    [[ -e $file || (-n $file && $file == "${NCCLPROBE_CONF:-}") ]] || continue
    # shellcheck source=scripts/slurm/ncclprobe.conf.example
    "$BASH" -n "$file" && source "$file"
    return
  done
}

# until_second N COMMAND...: kills the command N seconds after this script began.
until_second() {
  (($1 > SECONDS)) && timeout --signal=KILL "$(($1 - SECONDS))" "${@:2}" </dev/null
}

ask_slurm() { until_second "$time_limit" scontrol "$@"; }
describe_node() { ask_slurm --details show node "$node"; }

# Slurm's logs do not keep a hook's output.
log() {
  say "$1"
  timeout 1 logger --tag ncclprobe -- "$1" 2>/dev/null || true
}

has_room() {
  local room
  room=$(until_second $((SECONDS + 3)) df --block-size=1K --output=avail -- "$1" 2>/dev/null) &&
    ((${room##*[[:space:]]} >= least_room))
}

# new_folder NAME: sets $folder. An older report must never speak for this run.
new_folder() {
  local base
  for base in "$reports" "$spare_reports"; do
    folder=$base/$node/$1
    rm -rf -- "$folder" && mkdir -p -- "$folder" && has_room "$folder" && : >"$folder/output.txt" && return
    rmdir -- "$folder"
  done 2>/dev/null
  return 1
}

prepare() {
  load_configuration || { log "the configuration cannot be read, so nothing was tested" && return 1; }
  [[ $boot_grace =~ ^[0-9]{1,6}$ ]] || { log "boot_grace is no number of seconds, so nothing was tested" && return 1; }
  [[ $history =~ ^(0|[1-9][0-9]{0,3})$ ]] || { log "history is no number from 0 to 9999, so 50 is used" && history=50; }
  program=$(find_program) || { log "the program is missing, so nothing was tested" && return 1; }
  node=${SLURMD_NODENAME:-${HOSTNAME%%.*}}
  open_locks "${reports:?}/$node" "${spare_reports:?}/$node" 2>/dev/null ||
    { log "neither $reports nor $spare_reports can be written, so nothing was tested" && return 1; }
}

drain_node() {
  local reason=$1 description
  description=$(describe_node) || { log "Slurm does not answer, so $node is not drained" && return 0; }
  if field Reason "$description" >/dev/null; then
    log "$node keeps the reason that it already has"
    [[ $(field State "$description") == *DRAIN* ]] || return 0
  else
    ask_slurm update NodeName="$node" State=DRAIN Reason="$reason" || { log "could not drain $node" && return 0; }
    log "drained $node"
  fi
  return "$drained"
}

# probe FOLDER [OPTION]...: returns the probe's exit code. It stops the probe for a job that starts.
probe() {
  local pid
  ((probes_end > SECONDS)) && mkdir -p -- "$1" || return 3
  # Slurm numbers GPUs by their PCI address. Output goes to a file: an unkillable worker would hold a pipe open.
  CUDA_DEVICE_ORDER=PCI_BUS_ID timeout --signal=KILL --kill-after=5 $((time_limit - 3 - SECONDS)) \
    "$program" "${quick[@]}" --budget $((probes_end - SECONDS)) "${@:2}" "${options[@]}" --out "$1" \
    </dev/null >"$1/output.txt" 2>&1 7>&- 8>&- 9>&- &
  pid=$!
  while kill -0 "$pid" 2>/dev/null; do
    if job_is_starting; then
      stopped=yes
      kill -TERM "$pid" 2>/dev/null
      break
    fi
    sleep 0.1
  done
  wait "$pid"
}

summary() { until_second "$time_limit" "$program" summary "$@"; }

# reason_in FOLDER CODE GRACE: a disk that filled up leaves the report of an earlier stage, so the exit code must agree.
reason_in() {
  (($2 != 2 && $2 != 137)) || summary drain-reason --boot-grace "$3" "$1"
}

# After a job has come, a failure may be the job's doing.
undisturbed() {
  [[ $stopped == no ]] && ! job_is_starting && gpus_are_free && return
  log "the test of $node does not count, because a job may have used its GPUs"
  : >"$folder/does-not-count" # For ncclprobe fleet.
  return 1
}

# A start that this short budget cut off would only be cut off again.
worth_searching() {
  ((probes_end - SECONDS >= least_search)) && [[ $(summary prometheus "$1") != *'id="hang-unconfirmed"'* ]]
}

# remember NAME FOLDER: each result has a limit of its own, so that passes and busy GPUs never push out a fault.
remember() {
  local status prefix kept copy=$reports/$node/history/.$1
  [[ -e $2/report.json ]] && status=$(summary status "$2") && mkdir -p -- "${copy%/*}" || return 0
  prefix=${copy%/*}/report-$1-$status-
  # A reader must never see half of a copy.
  timeout 1 cp --preserve=timestamps -- "$2/report.json" "$copy" &&
    mv -- "$copy" "$prefix$(date --utc +%Y%m%dT%H%M%S.%N).json"
  kept=("$prefix"*.json)
  ((${#kept[@]} <= history)) || rm -f -- "${kept[@]:0:${#kept[@]}-history}"
}

# check_node NAME [PROBE OPTION]...: returns $drained if the node has a proven hardware fault and is now drained.
check_node() {
  local folder result
  new_folder "$1" || { log "neither $reports nor $spare_reports has room, so nothing was tested" && return 0; }
  test_node "${@:2}"
  result=$?
  if ((history == 0)); then
    rm -rf -- "${reports:?}/$node/history"
  elif [[ $folder == "$reports/$node/$1" && ! -e $folder/does-not-count ]]; then
    # The spare folder is in memory, so it gets no history.
    remember "$1" "$folder"
    remember "$1" "$folder/search"
  fi
  return "$result"
}

# test_node [PROBE OPTION]...: writes to $folder, and returns what check_node does.
test_node() {
  local report code reason stopped=no
  # The stages alone prove lost copies and dead GPUs, and keep a healthy node from waiting for a search.
  report=$folder
  probe "$report" --no-bisect "$@"
  code=$?
  [[ $stopped == no && $code == 0 ]] || undisturbed || return 0
  [[ -e $report/report.json ]] ||
    { log "the probe exited with $code and left no report; see $report/output.txt" && return 0; }
  log "$(summary nagios "$report")"
  [[ -z $metrics || $code -gt 3 ]] || summary prometheus --to "$metrics" "$report"
  reason=$(reason_in "$report" "$code" 0) || return 0
  if [[ -z $reason && $code == 2 ]] && worth_searching "$report"; then
    report=$folder/search
    probe "$report"
    code=$?
    reason=$(reason_in "$report" "$code" 0) || return 0
  fi
  [[ -n $reason ]] && undisturbed || return 0
  # The next check replaces $folder, and the reason needs its evidence.
  rm -rf -- "${folder%/*}/last-fault" && cp -a -- "$folder" "${folder%/*}/last-fault"
  [[ -n $(reason_in "$report" "$code" "$boot_grace") ]] ||
    { log "$node is not drained, because it booted less than $boot_grace s ago" && return 0; }
  [[ $drain == yes ]] || { log "$node would be drained with drain=yes" && return 0; }
  drain_node "$reason"
}
