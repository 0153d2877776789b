"""Other frameworks' models in, as an ordinary cfg and weights; and ONNX out."""
