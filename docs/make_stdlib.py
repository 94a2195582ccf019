"""Prints docs/stdlib.md from the library's own doc comments: python docs/make_stdlib.py > docs/stdlib.md"""

from knowclust import stdlib

TITLES = {
    "links.kc": "Who shares a cluster",
    "amounts.kc": "How much a cluster holds",
    "distances.kc": "Distances",
}

print("# The standard library\n")
print(
    "These rules need no import. `S...` is any number of rows and sets, taken together. Each is written in the"
)
print(
    "[core language](language.md#the-core), and this page is made from their comments by `docs/make_stdlib.py`."
)
for file in stdlib.FILES:
    print(f"\n## {TITLES[file]}")
    for rule in stdlib.definitions().values():
        if rule.span.source.name.endswith(file):
            meaning, _, example = stdlib.doc(rule).partition("\nExample: ")
            print(f"\n### `{stdlib.signature(rule)}`\n\n{meaning}\nFor example, `{example}`.")
            print(f"\n```kc\n{rule.span.text}\n```")
