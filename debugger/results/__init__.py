"""Everything that a Session returns, by topic. Each result is a frozen dataclass.

A field's name is its key in JSON. Import a topic's own module: a dataclass takes a millisecond to
create, so the rarer ones wait until they are used.
"""
