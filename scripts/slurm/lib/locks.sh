# shellcheck shell=bash
# Keeps the checks of one node out of each other's way, and out of a starting job's. The files are empty:
#   lock          a test of the whole node holds it alone; tests of a job's own GPUs share it (descriptor 9)
#   job-starting  a prolog shares it, and a test of the whole node then stops (descriptor 8)
#   prolog-lock   guards the prolog's folder (descriptor 7)

readonly longest_wait=8 # seconds
whole_node=no

open_locks() {
  local folder
  for folder in "$@"; do
    locks=$folder
    mkdir -p -- "$locks" && exec 9>>"$locks/lock" 8>>"$locks/job-starting" 7>>"$locks/prolog-lock" && return
  done
}

announce_job() { flock --shared --wait "$longest_wait" 8; }

job_is_starting() { [[ $whole_node == yes ]] && ! flock --nonblock "$locks/job-starting" true; }

# take_whole_node SECONDS: waits so long for another check to end.
take_whole_node() {
  flock --wait "$1" 9 || { say "another check is running on ${node:?}" && return 1; }
  whole_node=yes
  flock --unlock 8
}

take_own_gpus() {
  flock --shared --wait "$longest_wait" 9 || { log "another check of ${node:?} does not stop" && return 1; }
  flock --nonblock 7 || { say "another job's check is running on $node" && return 1; }
}
