"""The built-in methods, and the strategies that carry them out.

``choice`` holds what ``method=`` takes, and ``planning`` makes a strategy of it from one of the folders.
"""
