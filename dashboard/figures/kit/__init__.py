"""What all figures share: the card, the colours, the words and the common forms."""
