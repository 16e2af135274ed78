"""From gin files to objects: `reading` parses, `resolving` finds the calls, `building` makes them.

Gin cannot make the objects itself. It has one table of bindings for the whole process, which it
reads at each call, so a second open config would change the first, and a simulator's process
would get none. Here each config is a table of its own, whose bindings know their file and line.
"""
