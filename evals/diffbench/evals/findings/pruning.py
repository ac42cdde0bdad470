"""Leaves out of a tool's reproducer what this finding never runs, so that there is less to read."""

import ast
import re

_WORD = re.compile(r"\w+")


def pruned(source: str, entry: str) -> str:
    """Without repeated imports, and without the functions that `entry` does not lead to.

    Any mention keeps a function, even one in a string, and so does a decorator.
    """
    try:
        body = ast.parse(source).body
    except (SyntaxError, ValueError):
        # The script then says what is wrong with it, and the finding is not lost.
        return source
    lines = re.split(r"\r\n?|\n", source)
    spans = {node: range(node.lineno - 1, node.end_lineno or 0) for node in body}
    texts = {node: "\n".join(lines[i] for i in span) for node, span in spans.items()}
    unused = [n for n in body if isinstance(n, ast.FunctionDef) and not n.decorator_list]
    mentioned = {entry, *(w for n in body if n not in unused for w in _WORD.findall(texts[n]))}
    while reached := [node for node in unused if node.name in mentioned]:
        unused = [node for node in unused if node not in reached]
        mentioned.update(word for node in reached for word in _WORD.findall(texts[node]))
    imports = [node for node in body if isinstance(node, ast.Import | ast.ImportFrom)]
    first = {texts[node]: node.lineno for node in reversed(imports)}
    repeated = [node for node in imports if first[texts[node]] != node.lineno]
    dropped = {i for node in (*unused, *repeated) for i in spans[node]}
    in_use = {i for span in spans.values() for i in span} - dropped
    for i, line in enumerate(lines):
        if i - 1 in dropped and i not in in_use and not line.strip():
            dropped.add(i)
    return "\n".join(line for i, line in enumerate(lines) if i not in dropped)
