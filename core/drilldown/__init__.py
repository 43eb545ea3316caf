"""Light queries on banked results. Nothing here fits a map or reads an activation."""
