"""Fast forms of the operations that a step spends its time in.

Each is tested against its plain form, in values and gradients. An operation that gives no gradient
refuses an input that wants one. docs/architecture.md lists what each of them saves.
"""
