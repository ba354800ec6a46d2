# shellcheck shell=bash
# The check of one node, for the prolog and the health check. Slurm gives those no PATH and no arguments.

# shellcheck source=scripts/slurm/lib/common.sh
source "${here:?}/lib/common.sh"

# Not 1 or 2, with which bash itself gives up on a broken configuration.
readonly drained=42
readonly time_limit=29 probes_end=24 least_search=8 # seconds
readonly quick=(--init-timeout 12 --stall-timeout 2 -e 8M -f 4)

load_configuration() {
  local file
  drain=no expect_gpus='' prometheus='' reports=/var/log/ncclprobe options=()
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
  logger --tag ncclprobe -- "$1" 2>/dev/null
}

prepare() {
  load_configuration || { log "the configuration cannot be read, so nothing was tested" && return 1; }
  program=$(find_program) || { log "the program is missing, so nothing was tested" && return 1; }
  node=${SLURMD_NODENAME:-${HOSTNAME%%.*}}
  mkdir -p -- "${reports:?}/$node" && exec 9>"$reports/$node/lock" || return 1
  flock --nonblock 9 || { say "another check is running on $node" && return 1; }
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

# probe FOLDER [OPTION]...: fails if it left no report.
probe() {
  # Slurm numbers GPUs by their PCI address. Output goes to a file: an unkillable worker would hold a pipe open.
  mkdir -- "$1" && CUDA_DEVICE_ORDER=PCI_BUS_ID until_second $((time_limit - 3)) "$program" "${quick[@]}" \
    --budget $((probes_end - SECONDS)) "${@:2}" "${options[@]}" --out "$1" >"$1/output.txt" 2>&1 9>&-
  [[ -e $1/report.json ]]
}

summary() { until_second "$time_limit" "$program" summary "$@"; }

# check_node NAME [PROBE OPTION]...: returns $drained if the node has a proven fault and is now drained.
check_node() {
  local folder=$reports/$node/$1 reason
  # An older report must never speak for this run.
  rm -rf -- "$folder" || return 0
  # The stages alone prove lost copies and dead GPUs, and keep a healthy node from waiting for a search.
  probe "$folder" --no-bisect "${@:2}" || { log "nothing was tested; see $folder/output.txt" && return 0; }
  log "$(summary nagios "$folder")"
  reason=$(summary drain-reason "$folder") || return 0
  if [[ -z $reason && $(summary status "$folder") == failed ]] && ((probes_end - SECONDS >= least_search)); then
    probe "$folder/search" && reason=$(summary drain-reason "$folder/search")
  fi
  [[ -n $reason ]] || return 0
  # The next check replaces $folder, and the reason needs its evidence.
  rm -rf -- "$reports/$node/last-fault" && cp -a -- "$folder" "$reports/$node/last-fault"
  [[ $drain == yes ]] || { log "$node would be drained with drain=yes" && return 0; }
  drain_node "$reason"
}
