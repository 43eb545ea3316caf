"""Q1. Are the four maps one object?"""
