"""Turns a recording into a summary, a page or a timeline, in memory that does not grow with it."""
