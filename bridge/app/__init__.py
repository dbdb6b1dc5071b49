"""The top of the core.

`runtime` is the life of the running bridge, and wires the modules beside it together. `cli/` is the command line,
which reaches that process through `admin_client`. Both read `config`.
"""
