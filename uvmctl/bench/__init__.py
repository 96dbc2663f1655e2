"""The comparison of policies: its runs, their floor and their plot."""
