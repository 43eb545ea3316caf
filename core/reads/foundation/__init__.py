"""What every question stands on: the rows, the maps and the answers' variance."""
