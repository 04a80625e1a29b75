"""Taking one object through a video, from the mask of its first frame."""
