"""The decisions. Events go in and actions come out; there is no I/O, clock or thread here."""
