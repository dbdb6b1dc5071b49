"""All that is particular to PostgreSQL. Import it only when `database` is set, since psycopg is an extra."""

from importlib.util import find_spec

from bridge.model import StoreError

if not find_spec("psycopg"):
    raise StoreError('database: PostgreSQL needs a driver. In the folder of dingbridge, run: pip install ".[postgres]"')
