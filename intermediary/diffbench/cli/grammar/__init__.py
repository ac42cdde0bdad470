"""The commands and their flags. Nothing here imports anything heavy, so help comes at once."""
