"""Completion scripts."""

import subprocess

import pytest


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish", "powershell"])
def test_a_script_knows_commands_and_options_even_beside_a_broken_file(tidegate, tmp_path, shell):
    (tmp_path / "tidegate.yml").write_text("nonsense")
    done = tidegate.attempt("completions", shell, json=None)
    assert done.returncode == 0 and "doctor" in done.stdout and "flush-rows" in done.stdout


def test_bash_completes_a_command(tidegate):
    script = tidegate.attempt("completions", "bash", json=None).stdout
    script += '\nCOMP_WORDS=(tidegate doc); COMP_CWORD=1; _tidegate tidegate doc tidegate; echo "${COMPREPLY[@]}"'
    assert subprocess.run(["bash"], input=script, capture_output=True, text=True, check=True).stdout == "doctor\n"
