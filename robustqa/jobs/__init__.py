"""Jobs: the commands that a profile or a grid stands for, with their ledger and their runner."""
