"""How each shell asks for completions. Click's own dialects lose words at =, : or a comma."""

import itertools

from click.shell_completion import (
    BashComplete,
    CompletionItem,
    FishComplete,
    ShellComplete,
    ZshComplete,
    add_completion_class,
)


class _Bash(BashComplete):
    """Bash also ends a word at = and :, and replaces only what follows them."""

    _kept = ""

    def get_completion_args(self) -> tuple[list[str], str]:
        before, typed = super().get_completion_args()
        words: list[str] = []
        for previous, word in itertools.pairwise(["", *before, typed]):
            if words and any(one and not one.strip(":=") for one in (previous, word)):
                words[-1] += word
            else:
                words.append(word)
        value = words[-1].partition("=")[2] if words[-1].startswith("--") else words[-1]
        self._kept = value[: max(map(value.rfind, ":=")) + 1]
        return words[:-1], words[-1]

    def format_completion(self, item: CompletionItem) -> str:
        return f"{item.type},{item.value.removeprefix(self._kept)}"


class _WholeWords(ShellComplete):
    """For shells that replace all of --flag=value."""

    def get_completions(self, args: list[str], incomplete: str) -> list[CompletionItem]:
        flag, equals, _ = incomplete.partition("=")
        kept = flag + equals if flag.startswith("--") and equals else ""
        return [
            CompletionItem(kept + item.value, item.type, item.help)
            for item in super().get_completions(args, incomplete)
        ]


class _Zsh(_WholeWords, ZshComplete):
    source_template = """\
#compdef %(prog_name)s
%(complete_func)s() {
    local kind word about
    local -a answer plain described
    answer=("${(@f)$(COMP_WORDS="${words[*]}" COMP_CWORD=$((CURRENT - 1)) %(complete_var)s=zsh_complete $words[1])}")
    for kind word about in $answer; do
        if [[ $kind != plain ]]; then
            compset -P 1 '(--*=)'
            _files
            return
        fi
        [[ $about == _ ]] && plain+=($word) || described+=("$word:$about")
    done
    (( $#described )) && _describe -V unsorted described || compadd -V unsorted -a plain
}
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then
    %(complete_func)s "$@"
else
    compdef %(complete_func)s %(prog_name)s
fi
"""


class _Fish(_WholeWords, FishComplete):
    source_template = """\
function %(complete_func)s
    set -l typed (commandline -t)
    for line in (env %(complete_var)s=fish_complete COMP_WORDS=(commandline -cp) COMP_CWORD="$typed" %(prog_name)s)
        set -l parts (string split -m 1 , -- $line)
        if test $parts[1] = plain
            printf '%%s\\n' $parts[2]
        else if test -n "$line"
            set -l flag (string match -r -- '^--[^=]*=' $parts[2])
            printf '%%s\\n' "$flag"(__fish_complete_path (string replace -r -- '^--[^=]*=' '' $parts[2]))
        end
    end
end
complete --no-files --command %(prog_name)s --arguments '(%(complete_func)s)'
"""


SHELLS = {shell.name: shell for shell in (_Bash, _Zsh, _Fish)}


def register_shells() -> None:
    for shell in SHELLS.values():
        add_completion_class(shell)
