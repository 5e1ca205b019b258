#!/usr/bin/env bash
# The completions, by pressing Tab in a real bash and a real zsh.
# shellcheck source=tests/support/lib.sh
source "$(dirname "$0")/../support/lib.sh"
# shellcheck source=tests/operate/terminal.sh
source "$(dirname "$0")/terminal.sh"

COMPLETIONS=$SOURCE/ctl/packaging

# In both shells Ctrl-T shows the line so far, in a file. Keys are taken in order, so that follows the Tab.
open_bash() {
    cat >rc <<END
PS1='ready> '
${1:-}
source '$COMPLETIONS/tpctl.bash'
bind 'set show-all-if-ambiguous on'
bind -x '"\C-t": printf "%s\n" "\$READLINE_LINE" >line'
END
    open_terminal 200 60 env HISTFILE= bash --noprofile --rcfile rc
    await shows '^ready>'
}

open_zsh() {
    cat >.zshrc <<END
PS1='ready> '
fpath=('$COMPLETIONS' \$fpath)
autoload -U compinit && compinit -u -D
unsetopt list_ambiguous
show-line() { print -r -- \$BUFFER >line }
zle -N show-line && bindkey -e && bindkey '^T' show-line
END
    open_terminal 200 60 env ZDOTDIR="$PWD" zsh --no-global-rcs
    await shows '^ready>'
}

press_tab_after() {
    rm -f line
    terminal send-keys C-u C-l \; send-keys -l -- "$1" \; send-keys Tab C-t
    await test -s line
}

# completes TYPED RESULT
completes() {
    press_tab_after "$1"
    expect_eq "$(sed 's/[ ,=]$//' line)" "$2"
}

# offers TYPED WORD...
offers() {
    press_tab_after "$1"
    for word in "${@:2}"; do
        await shows "(^| )$word( |=|\$)"
    done
}

# The words that tpctl lists when it refuses a value.
accepted_by() {
    expect_exit 2 tpctl "$@"
    sed -n 's/.*: use //p' err | sed 's/,//g; s/ or / /' | grep .
}

# shellcheck disable=SC2046 # lists of plain words
check_against_help() {
    local commands
    mapfile -t commands < <(tpctl --help | sed -n '/^Commands:/,/^$/p' | grep -oP '^ +\K\S+')
    ((${#commands[@]} >= 20))
    offers 'tpctl ' "${commands[@]}"
    for command in "${commands[@]}"; do
        offers "tpctl $command --" $(tpctl "$command" --help | sed '1,/^Options:/d' | cut -c-26 | grep -o -- '--[a-z-]*')
    done
    offers 'tpctl set --policy ' $(accepted_by set --policy none)
    offers 'tpctl list --state ' $(accepted_by list --state none)
}

check_values() {
    tpctl -p thumbnails start --resource licence=2 --module "$MODULES/handlers.so"
    tpctl -p thumbnails submit true >/dev/null
    touch 'my module.so'
    completes 'tpctl rel' 'tpctl reload'
    completes 'tpctl -p thu' 'tpctl -p thumbnails'
    completes 'tpctl -p thumbnails status --pro' 'tpctl -p thumbnails status --prometheus'
    completes 'tpctl -p thumbnails call ec' 'tpctl -p thumbnails call echo'
    completes 'tpctl call --pool=thumbnails ov' 'tpctl call --pool=thumbnails overflow'
    completes 'tpctl -p thumbnails show --json ' 'tpctl -p thumbnails show --json 1'
    completes 'tpctl start -j 2 --policy=ca' 'tpctl start -j 2 --policy=caller-runs'
    completes 'tpctl start --module my' 'tpctl start --module my\ module.so'
    completes 'tpctl list --state failed,cr' 'tpctl list --state failed,crashed'
    completes 'tpctl submit --label x -- promtoo' 'tpctl submit --label x -- promtool'
    completes 'tpctl -p thumbnails submit --needs lic' 'tpctl -p thumbnails submit --needs licence'
    completes 'tpctl -p thumbnails set --gpus ' 'tpctl -p thumbnails set --gpus'
    completes 'tpctl run promtool my' 'tpctl run promtool my\ module.so'
    completes 'tpctl submit true --retr' 'tpctl submit true --retr'
}

check_that_a_name_stays_text() {
    tpctl start --module "$MODULES/odd_name.so"
    # shellcheck disable=SC2016
    completes 'tpctl call od' 'tpctl call odd\$\(\>ran\)'
    [[ ! -e ran ]]
}

check_all() {
    check_against_help
    check_values
    check_that_a_name_stays_text
}

test_bash() {
    open_bash
    check_all
}

test_bash_with_bash_completion() {
    open_bash 'source /usr/share/bash-completion/bash_completion'
    check_values
}

test_zsh() {
    open_zsh
    check_all
}

run_tests "$@"
