"""Q5. What does the operator do to a direction?"""
