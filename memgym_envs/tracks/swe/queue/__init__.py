"""A queue of tickets on one repository, with messages between them that are shown once."""
