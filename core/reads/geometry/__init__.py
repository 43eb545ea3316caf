"""The geometry toolkit, applied to a store."""
