# shellcheck shell=bash
# Shared by the Slurm scripts, which set $here to the folder that they really lie in.

# write TEXT: fails, and does not wait for long, if the disk is full or nobody reads the output.
write() { printf %s "$1" | timeout --foreground --signal=KILL 5 cat; }

# After one failure, this says nothing more.
mute=''
say() {
  [[ -n $mute ]] || write "ncclprobe: $1"$'\n' >&2 || mute=yes
}

# Prints the program: $NCCLPROBE, or the one that came with these scripts, or the one on PATH.
find_program() {
  local candidate
  if [[ -n ${NCCLPROBE:-} ]]; then
    type -P -- "$NCCLPROBE"
    return
  fi
  for candidate in "${here:?}/../../../bin/ncclprobe" "$here/../../build/ncclprobe"; do
    if [[ -x $candidate ]]; then
      readlink -f -- "$candidate"
      return
    fi
  done
  type -P ncclprobe
}

# field NAME TEXT: the first NAME=VALUE in scontrol's output, up to the next blank. Fails if it is absent or null.
field() {
  [[ $2 =~ (^|[[:space:]])$1=([^[:space:]]+) && ${BASH_REMATCH[2]} != '(null)' ]] && printf '%s\n' "${BASH_REMATCH[2]}"
}
