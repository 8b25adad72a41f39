"""The textbook algorithms, one in each file, and the operators that they share."""
