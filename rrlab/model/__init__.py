"""The nouns: launches, results, regions and images. Nothing here knows how a capture is laid out."""
