"""The prompt."""

from prompt_toolkit import PromptSession

from .output import PROMPT
from .shell import Shell, is_command


def run_prompt(shell: Shell) -> None:
    prompt: PromptSession[str] = PromptSession(PROMPT)
    repeated = ""
    while not shell.has_quit:
        try:
            typed = prompt.prompt().strip() or repeated
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
        if is_command(typed):
            reply = shell.execute(typed)
            repeated = typed if reply.command and reply.command.repeats and not reply.error else ""
