"""Where the student's frames come from: the user's structures, variations of them, and MD. The teacher labels them."""
