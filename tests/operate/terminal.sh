# shellcheck shell=bash
# A real terminal for a test: a tmux server whose socket is in the test's directory.

export LC_ALL=C.UTF-8

terminal() { tmux -S tmux.sock -f /dev/null "$@"; }

# Kills what runs in it first. A hang-up would send SIGCONT, which can discard the SIGSTOP that LeakSanitizer
# sends to an exiting process, and then that process never ends.
close_terminal() {
    local group
    group=$(terminal display -p '#{pane_pid}') && kill -KILL -- "-$group"
    terminal kill-server
}

# open_terminal COLUMNS LINES COMMAND ARGUMENT...
open_terminal() {
    # shellcheck disable=SC2064 # the directory is known now
    trap "cd '$PWD'; close_terminal 2>/dev/null || true; end_test '$PWD'" EXIT
    terminal new-session -d -x "$1" -y "$2" "${@:3}"
}

# What it shows. The file `screen` keeps the last look, for when a test fails.
screen() { terminal capture-pane -p | tee screen; }

# For await: shows REGEX.
shows() { screen >/dev/null && grep -qE -- "$1" screen; }
