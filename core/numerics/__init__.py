"""Arrays in, arrays out, on whichever device the arrays are."""
