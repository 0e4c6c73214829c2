"""Network shapes and plain supervised training, for the image learner and the image audit alike."""
