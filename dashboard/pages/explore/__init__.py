"""The Prefixes, Traits and Directions tabs."""
