"""What adapters, back ends and the core share: small tools that know no platform."""
