"""Playing a study's episodes and keeping them. Nothing here knows of Ray."""
