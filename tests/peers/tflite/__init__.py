"""Small TFLite models, and LiteRT as the peer that runs them."""
