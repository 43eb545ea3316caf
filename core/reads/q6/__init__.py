"""Q6. Where does linearity end?"""
