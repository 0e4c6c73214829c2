"""What is saved and applied. Nothing here imports torch."""
