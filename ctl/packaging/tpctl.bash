# shellcheck shell=bash
# Completion for tpctl. Commands and options are read from its --help, so they cannot fall behind.
# The helpers use these variables of _tpctl's: tpctl (the program and its -p), command and current.

# Adds the lines of stdin that match. Not with compgen -W, which would expand a handler's name.
_tpctl_offer() {
    local candidate
    while IFS= read -r candidate; do
        [[ $candidate != "$current"* ]] || printf -v "COMPREPLY[${#COMPREPLY[@]}]" %q "$candidate"
    done
}

_tpctl_help() {
    "${tpctl[0]}" ${command:+"$command"} --help 2>/dev/null
}

# What --help calls the option's value. Nothing if it takes none.
_tpctl_value_of() {
    if [[ $1 == -p || $1 == --pool ]]; then
        echo NAME
    else
        _tpctl_help | awk -v option="$1" '{ at = ($1 ~ /^-.,$/) + 1 }
            /^ +-/ && ($at == option || $1 == option ",") && index($0, $at " " $(at + 1)) { print $(at + 1) }'
    fi
}

_tpctl_complete_value() {
    local listed
    case $1 in
    NAME) _tpctl_offer < <("${tpctl[0]}" pools 2>/dev/null | awk 'NR > 1 { print $1 }') ;;
    ID) _tpctl_offer < <("${tpctl[@]}" list 2>/dev/null | awk 'NR > 1 { print $1 }') ;;
    H | HANDLER) _tpctl_offer < <("${tpctl[@]}" status 2>/dev/null | sed -n 's/^handlers *//p' | tr ' ' '\n') ;;
    'NAME[=AMOUNT]' | NAME=AMOUNT)
        _tpctl_offer < <("${tpctl[@]}" status 2>/dev/null | grep '^resources ' | grep -oE '[[:alnum:]_-]+:' | tr -d :)
        ;;
    POLICY) _tpctl_offer < <(printf '%s\n' abort block caller-runs discard discard-oldest) ;;
    S) _tpctl_offer < <(printf '%s\n' queued waiting running ok failed crashed timeout cancelled discarded lost bad) ;;
    *,...)
        listed=${current%"${current##*,}"} current=${current##*,}
        _tpctl_complete_value "${1%,...}"
        COMPREPLY=("${COMPREPLY[@]/#/"$listed"}")
        ;;
    FILE*) compopt -o default ;;
    esac
}

# For a command line that begins at word $1.
_tpctl_complete_command_line() {
    if declare -F _command_offset >/dev/null; then
        _command_offset "$1"
    else
        compopt -o default
        (($1 < COMP_CWORD)) || _tpctl_offer < <(compgen -c -- "$current")
    fi
}

_tpctl() {
    local tpctl=("${1/#\~/$HOME}") current=$2 command='' operands='' option='' value='' has_options=yes word i
    COMPREPLY=()
    for ((i = 1; i < COMP_CWORD; i++)); do
        word=${COMP_WORDS[i]}
        if [[ $value ]]; then
            # Bash makes three words of --pool=NAME.
            [[ $word != = ]] || continue
            [[ $value != NAME ]] || tpctl+=(-p "$word")
            value=''
        elif [[ $has_options && $word == -- ]]; then
            has_options=''
        elif [[ $has_options && $word == -* ]]; then
            option=$word value=$(_tpctl_value_of "$word")
        elif [[ ! $command ]]; then
            command=$word
            operands=$(_tpctl_help | sed -n 's/^Usage: .*\[OPTIONS\]//p')
        elif [[ $operands == *CMD* ]]; then
            break
        fi
    done

    if [[ $value ]]; then
        # These are GPUs' ids, not jobs'.
        [[ $option == --gpus ]] || _tpctl_complete_value "$value"
    elif [[ ! $command && $current == -* ]]; then
        _tpctl_offer < <(printf '%s\n' --pool --help --version)
    elif [[ ! $command ]]; then
        _tpctl_offer < <(_tpctl_help | awk '/^  [a-z]/ { print $1 }')
    elif ((i == COMP_CWORD)) && [[ $has_options && ($current == -* || ! $operands) ]]; then
        _tpctl_offer < <(_tpctl_help | awk '/^ +-/ { print $(($1 ~ /^-.,$/) + 1) }')
    elif [[ $operands == *CMD* ]]; then
        _tpctl_complete_command_line "$i"
    else
        _tpctl_complete_value "${operands//[^A-Z]/}"
    fi
}

complete -F _tpctl tpctl
