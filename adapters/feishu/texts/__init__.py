"""What the adapter itself says to people."""

from pathlib import Path

from bridge.texts import Catalogue

say = Catalogue(Path(__file__).parent).say
