"""Config, logging, the runtime that wires everything together, and the CLI."""
