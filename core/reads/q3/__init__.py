"""Q3. Through which channels does each input reach the answer?"""
