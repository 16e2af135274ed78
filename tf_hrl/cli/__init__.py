"""The commands, one to a file. None imports anything heavy before it runs."""
