"""What any part may need, and none owns: errors, storage, hashing, progress and users' code."""
