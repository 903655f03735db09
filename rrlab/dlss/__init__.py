"""What is known about the layers of the K and M networks, apart from their arithmetic."""
