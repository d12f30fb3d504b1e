"""What is measured on the finished student, and what follows from it."""
