"""Q2. What does the user turn do?"""
