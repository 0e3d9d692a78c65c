"""Keep file names from becoming code when a command is `sh -c 'CODE'` with a placeholder in the code."""

import os
import re
from collections.abc import Mapping

_SHELLS = {"sh", "bash", "dash", "ksh", "zsh"}
_READ_VARIABLE = {"": '"${%s}"', '"': "${%s}", "'": "'\"${%s}\"'"}  # by the quote that is open


def with_placeholders_as_variables(command: list[str], variables: Mapping[str, str]) -> list[str]:
    """Make the shell read each placeholder from its environment variable. Other words stay as they are."""
    shell = next((place for place, word in enumerate(command) if os.path.basename(word) in _SHELLS), len(command))
    for place in range(shell + 2, len(command)):
        if re.fullmatch("-[a-z]*c[a-z]*", command[place - 1]):
            return [*command[:place], _rewritten(command[place], variables), *command[place + 1 :]]
    return command


def _rewritten(code: str, variables: Mapping[str, str]) -> str:
    quotes, result = [""], ""  # the open quote at each depth of $( )
    for token in re.findall("|".join([*map(re.escape, variables), r"\$\(", r"\\[^{]", "."]), code, re.DOTALL):
        quote = quotes[-1]
        if token in variables:
            token = _READ_VARIABLE[quote] % variables[token]
        elif quote == "'":
            quotes[-1] = "" if token.endswith("'") else quote
        elif token == "$(" or (token == "(" and not quote):
            quotes.append("")
        elif token == ")" and not quote and len(quotes) > 1:
            quotes.pop()
        elif token == '"' or (token == "'" and not quote):
            quotes[-1] = "" if quote else token
        result += token
    return result
