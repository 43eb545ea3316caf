"""Q4. What can a map not reach, and what does it ignore?"""
