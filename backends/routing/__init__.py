"""From a program and the name of a backend to an answer.

`methods` has the backends. `plan` lists the `steps` that one takes on a model, `router` runs that plan, and
`description` puts the same plan in words for `kc explain`.
"""
