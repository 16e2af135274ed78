"""From gin files to objects: `reading` parses, `resolving` finds the calls, `building` makes them.

Each config is a table of bindings that know their file and line, so that mistakes can be located
and two runs' configs can be open at once. Gin's own table is only lent to, by `direct_calls`.
"""
