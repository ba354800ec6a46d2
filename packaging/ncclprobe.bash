# shellcheck shell=bash
# Bash completion for ncclprobe. Commands, flags and views are read from the program's own help.

_ncclprobe() {
  local program=${1/#\~/$HOME} word=$2 previous=$3 commands command=() help value choices
  commands=$("$program" --help 2>/dev/null | sed -n 's/,//g; s/^Commands.*: //p')
  if ((COMP_CWORD > 1)) && [[ " $commands " == *" ${COMP_WORDS[1]} "* ]]; then command=("${COMP_WORDS[1]}"); fi
  help=$("$program" "${command[@]}" --help 2>/dev/null)
  # What the help calls the value of the previous word, if that is a flag with one.
  value=$(awk -v flag="$previous" '/^  -/ { sub(/,$/, "", $1); n = $2 ~ /^--/ ? 2 : 1
    if (($1 == flag || $n == flag) && $(n + 1) ~ /^[A-Z\/]+$/) print $(n + 1) }' <<<"$help")

  COMPREPLY=()
  if [[ -n $value ]]; then
    [[ $value =~ ^(DIR|FILE|PATH)$ ]] || compopt +o default 2>/dev/null
    return 0
  elif [[ $word == -* ]]; then
    choices=$(sed -nE 's/^  (-[[:alnum:]], )?(--[[:alnum:]_-]+).*/\2/p' <<<"$help")
  elif ((COMP_CWORD == 1)); then
    choices=$commands
  elif [[ ${command[*]} == explain ]]; then
    choices=$("$program" explain | cut -d ' ' -f 1)
  elif ((COMP_CWORD == 2)); then
    choices=$(sed -nE '/^Views:/,/^$/s/^  ([a-z-]+).*/\1/p' <<<"$help")
  fi
  mapfile -t COMPREPLY < <(compgen -W "${choices:-}" -- "$word")
}

complete -o default -F _ncclprobe ncclprobe
