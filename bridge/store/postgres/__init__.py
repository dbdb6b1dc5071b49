"""All that is particular to PostgreSQL. Import it only when `database` is set, since psycopg is an extra."""

from importlib.util import find_spec

from bridge.model import StoreError
from bridge.texts.operating import phrase

if not find_spec("psycopg"):
    raise StoreError(phrase("nodes.no_driver"))
